#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

/// The sizes and options of a decoder, as a reader in model/families/ fills them.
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
  /// The frequency of each pair of a head's dimensions, with any scaling applied.
  std::vector<float> rotary_frequencies;
};

} // namespace troupe
