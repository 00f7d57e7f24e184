#pragma once

#include "base/json_fields.hpp"
#include "base/token.hpp"

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The stages of tokenizer.json around its model. Each is made from the file's member of its name.
namespace troupe::tokenizing {

using rewrite = std::function<std::string(std::string_view)>;

class normalizer {
public:
  explicit normalizer(const json_fields& file);

  [[nodiscard]] std::string apply(std::string_view text) const;

private:
  std::vector<rewrite> steps_;
};

/// A stretch of the text being encoded.
struct piece {
  std::string_view text;
  bool starts_input = false;

  [[nodiscard]] piece part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), starts_input && begin == 0};
  }
};

using piece_sink = std::function<void(piece)>;

/// Cuts text into words, which no token crosses, and spells them as the vocabulary does.
class pre_tokenizer {
public:
  explicit pre_tokenizer(const json_fields& file);

  /// Hands each word to `word`. A word is never empty, and lives only during that call.
  void split(piece text, const piece_sink& word) const { run_from(0, text, word); }

private:
  void add_split(const json_fields& step);
  void add_byte_level(const json_fields& step);
  void add_metaspace(const json_fields& step);
  void run_from(std::size_t step, piece text, const piece_sink& word) const;

  std::vector<std::function<void(piece, const piece_sink&)>> steps_;
};

/// Puts special tokens around a text.
class post_processor {
public:
  post_processor(const json_fields& file, std::size_t vocabulary_size);

  /// Adds no opening tokens to a text that starts with them, unless `doubling`.
  void apply(std::vector<token_id>& ids, bool doubling) const;

  [[nodiscard]] const std::vector<token_id>& closing() const { return after_; }

private:
  std::vector<token_id> before_;
  std::vector<token_id> after_;
};

/// Turns spellings into bytes. Its steps must treat each token alone, so that replies can stream.
class decoder {
public:
  explicit decoder(const json_fields& file);

  [[nodiscard]] std::string bytes_of(std::string_view spelling) const;
  [[nodiscard]] bool strips_leading_space() const { return strips_leading_space_; }

private:
  std::vector<rewrite> steps_;
  bool strips_leading_space_ = false;
};

} // namespace troupe::tokenizing
