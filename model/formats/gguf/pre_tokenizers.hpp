#pragma once

#include <string>
#include <vector>

namespace troupe {

class gguf_metadata;

/// What a name in `tokenizer.ggml.pre` stands for. A GGUF file does not store the rules themselves.
struct pre_tokenizer_rules {
  /// Regular expressions. Each in turn cuts the pieces of the text before and after every match.
  std::vector<std::string> patterns;
  /// Whether a word that is a token is taken whole, even if no merges lead to it.
  bool ignores_merges = false;
  /// Whether a text starts with BOS, if the file does not say.
  bool adds_bos = false;
};

/// Throws std::runtime_error if the name is missing or unknown.
const pre_tokenizer_rules& read_pre_tokenizer(const gguf_metadata& metadata);

} // namespace troupe
