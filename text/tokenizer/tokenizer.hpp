#pragma once

#include "base/byte_range.hpp"
#include "base/token.hpp"

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace troupe {

/// Turns text into token ids, and ids into bytes, as a model's tokenizer.json says. It is
/// immutable: any number of threads may use one at once, and copies share their tables.
class tokenizer {
public:
  /// Takes the text of tokenizer.json. Throws std::runtime_error, which names what is malformed or
  /// not supported.
  explicit tokenizer(std::string_view tokenizer_json);

  /// Encodes a text, in which added tokens are recognised. `add_special` applies the post-processor
  /// (BOS...), but BPE never doubles a BOS that the text starts with. Throws invalid_input on
  /// invalid UTF-8. With `trusted`, whose ranges are in order and apart, a special token is
  /// recognised only within one of them, and stays text elsewhere.
  [[nodiscard]] std::vector<token_id>
  encode(std::string_view text, bool add_special,
         std::optional<std::span<const byte_range>> trusted = std::nullopt) const;

  /// Whether the spelling of any special token occurs in `text`.
  [[nodiscard]] bool spells_special_token(std::string_view text) const;

  /// What `add_special` puts after a text, such as BERT's [SEP].
  [[nodiscard]] const std::vector<token_id>& closing_tokens() const;

  /// The raw bytes that the token contributes in mid-text, which may be part of a character; for a
  /// special token, its own text. Empty for an id with no token, as models pad their vocabulary.
  [[nodiscard]] std::string_view bytes(token_id id) const;

  [[nodiscard]] bool is_special(token_id id) const;

  /// Whether decoding drops one space at the start of a text.
  [[nodiscard]] bool strips_leading_space() const;

  /// Looks a token up as tokenizer.json spells it, such as "<|im_end|>" or "Ġthe".
  [[nodiscard]] std::optional<token_id> find(std::string_view token) const;

  /// The highest id, plus one.
  [[nodiscard]] std::size_t size() const;

  /// The longest `bytes` of any token. It lets callers refuse a hopeless prompt before encoding it.
  [[nodiscard]] std::size_t longest_token_bytes() const;

private:
  struct pipeline;
  std::shared_ptr<const pipeline> pipeline_;
};

} // namespace troupe
