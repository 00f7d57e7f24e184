#pragma once

#include "base/token.hpp"

#include <map>
#include <string>
#include <vector>

namespace troupe {

class gguf_metadata;

/// The tokenizer of a GGUF file, in the form that a card carries.
struct gguf_tokenizer {
  /// The text of a tokenizer.json.
  std::string json;
  /// The texts of `bos_token`, `eos_token` and the like.
  std::map<std::string, std::string> named_tokens;
  /// Every token that ends a reply, in ascending order.
  std::vector<token_id> stop_tokens;
};

/// Reads the keys under `tokenizer.ggml`. Throws std::runtime_error, which names the file and the
/// key that is malformed or not supported.
gguf_tokenizer read_gguf_tokenizer(const gguf_metadata& metadata);

} // namespace troupe
