#pragma once

#include "text/tokenizer/stages.hpp"

// BERT's rules for text, which must be valid UTF-8.
namespace troupe::tokenizing {

struct bert_normalizer {
  /// Drops control characters, and turns all white space into spaces.
  bool cleans = false;
  /// Makes a word of each CJK ideograph.
  bool parts_ideographs = false;
  bool strips_accents = false;
  bool lowers_case = false;

  std::string operator()(std::string_view text) const;
};

/// Splits at white space, and makes a word of each punctuation mark.
void split_as_bert(piece text, const piece_sink& word);

} // namespace troupe::tokenizing
