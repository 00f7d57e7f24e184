#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

class json_fields;

/// Llama, Mistral, Qwen2 and Qwen3, as one decoder with options.
struct decoder_config {
  std::uint32_t vocabulary = 0;
  std::uint32_t width = 0;
  std::uint32_t feed_forward_width = 0;
  std::uint32_t layers = 0;
  std::uint32_t query_heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
  std::uint32_t context = 0;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;
  /// For each layer, the positions that a token sees; 0 for all.
  std::vector<std::uint32_t> windows;
  /// For each pair of a head's dimensions, with any scaling applied.
  std::vector<float> rotary_frequencies;
};

/// Reads config.json. Refuses, by name, a setting that would change the arithmetic in a way that is
/// not implemented.
decoder_config read_decoder_config(const json_fields& file);

} // namespace troupe
