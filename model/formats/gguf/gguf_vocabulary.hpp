#pragma once

#include "base/token.hpp"

#include <boost/unordered/unordered_flat_map.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

class gguf_metadata;

/// The tokens of a GGUF file, and what each is for.
class gguf_vocabulary {
public:
  enum class kind {
    normal,
    /// Found in a text as it stands, before the rest is split, as `<think>` is.
    user_defined,
    /// Likewise, but never in what users write in a chat. It is no part of a reply's text.
    control,
    /// Fills a row of the weights, and stands for nothing.
    unused,
  };

  struct token {
    std::string_view text;
    kind type = kind::normal;
  };

  /// `metadata` must outlive this.
  explicit gguf_vocabulary(const gguf_metadata& metadata);

  /// The tokens, by id. Those in use are valid UTF-8, and no two of them have the same text.
  [[nodiscard]] const std::vector<token>& tokens() const { return tokens_; }
  /// Looks up a token that is in use.
  [[nodiscard]] std::optional<token_id> find(std::string_view text) const;
  /// The token that the file gives as `tokenizer.ggml.ROLE_token_id`, or else the one that is usual
  /// in its kind of vocabulary.
  [[nodiscard]] std::optional<token_id> with_role(std::string_view role) const;
  /// The tokens that end a reply, in ascending order.
  [[nodiscard]] const std::vector<token_id>& stop_tokens() const { return stop_tokens_; }

  /// Refuses the array `key` unless its `size` is the number of tokens.
  void require_one_for_each_token(std::string_view key, std::size_t size) const;

private:
  void read_tokens();
  void find_stop_tokens();

  const gguf_metadata& metadata_;
  std::vector<token> tokens_;
  boost::unordered_flat_map<std::string_view, token_id, std::hash<std::string_view>> ids_;
  std::vector<token_id> stop_tokens_;
};

} // namespace troupe
