#pragma once

#include "text/tokenizer/vocabulary.hpp"

#include <vector>

namespace troupe::tokenizing {

/// WordPiece: a word is cut from the left, each time into the longest piece that the vocabulary
/// has. A word that is too long, or cannot be cut so, is one unknown token.
class wordpiece_model {
public:
  /// `words` must outlive this.
  wordpiece_model(const json_fields& model, const vocabulary& words);

  /// Appends the word's tokens to `ids`, in linear time.
  void encode(std::string_view word, std::vector<token_id>& ids) const;

private:
  const vocabulary::map* first_pieces_;
  /// The pieces that continue a word, without the prefix that marks them.
  vocabulary::map later_pieces_;
  std::size_t longest_first_bytes_ = 0;
  std::size_t longest_later_bytes_ = 0;
  std::int64_t longest_word_characters_ = 0;
  token_id unknown_ = 0;
};

} // namespace troupe::tokenizing
