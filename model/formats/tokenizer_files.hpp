#pragma once

#include <map>
#include <string>

namespace troupe {

class json_fields;
class model_source;

/// A model's tokenizer, as `transformers` puts it together from several files.
struct tokenizer_files {
  /// tokenizer.json, with the changes that the other files make to it.
  std::string json;
  /// The texts of `bos_token`, `eos_token` and the like.
  std::map<std::string, std::string> named_tokens;
};

/// The `named_tokens` of one file.
std::map<std::string, std::string> read_named_tokens(const json_fields& file);

/// Puts the tokenizer together. With `lowers_first`, it begins by putting text in lower case.
tokenizer_files read_tokenizer_files(model_source& source, const json_fields& config_file,
                                     const json_fields& tokenizer_config, bool lowers_first);

} // namespace troupe
