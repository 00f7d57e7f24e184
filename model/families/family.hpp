#pragma once

#include "base/json_fields.hpp"
#include "model/decoder/decoder_config.hpp"

namespace troupe::families {

/// A kind of decoder that `transformers` knows. Each has a file in this folder, and a place in the
/// table in families.cpp.
struct family {
  /// The `model_type` and the `architectures` by which config.json names it.
  std::string_view model_type;
  std::string_view architecture;
  decoder_config (*read)(const json_fields& config_file) = nullptr;
  /// Whether `transformers` takes tokenizer.json as it is, even for a `LlamaTokenizer`.
  bool keeps_tokenizer_json = false;
};

extern const family llama, mistral, qwen2, qwen3;

/// Returns null for a `model_type` that is not in the table.
const family* find_family(std::string_view model_type);

/// Reads config.json as its family does. Refuses, by name, a setting that would change the
/// arithmetic in a way that is not implemented.
decoder_config read_decoder_config(const json_fields& file);

/// What `transformers` assumes of a family where config.json is silent; 0 means "derived".
struct defaults {
  std::uint32_t context = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
};

/// Reads what the dense decoders share: the sizes, the norm, `attention_bias` and the rotary table.
/// No layer has a window yet.
decoder_config read_dense_decoder(const json_fields& file, const defaults& assumed);

/// Gives `sliding_window` to the layers that `layer_types` marks, or else to all but the first
/// `full_layers`.
void read_windows(const json_fields& file, decoder_config& config, double full_layers = 0);

} // namespace troupe::families
