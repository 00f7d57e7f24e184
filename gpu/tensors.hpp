#pragma once

#include <cstddef>
#include <cstdint>

namespace troupe::gpu {

enum class element_type : std::uint8_t { bf16, f16, f32 };

constexpr std::size_t element_bytes(element_type type) {
  return type == element_type::f32 ? 4 : 2;
}

/// Row-major values in host memory, at any alignment. A vector is one row.
struct host_tensor {
  element_type type = element_type::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  const std::byte* data = nullptr;
};

/// Memory on a device. Its layout is the business of the back end that made it, which must
/// outlive it.
class resource {
public:
  resource() = default;
  resource(const resource&) = delete;
  resource& operator=(const resource&) = delete;
  virtual ~resource() = default;
};

enum class weight_form : std::uint8_t {
  /// The weights are as near to the checkpoint's type as the device has.
  stored,
  /// The weights are rounded as in quantization.hpp. A product may round its input to 8 bits too.
  int8,
};

/// The int8 weights that share a scale.
inline constexpr std::size_t int8_group = 32;

/// The weights of a product, or a table of embeddings: a row of `inputs` values for each output.
class matrix : public resource {};

/// Constants held as f32: a norm's scale, a bias, rotary frequencies.
class parameter : public resource {};

/// Activations: a row for each token of a batch.
class buffer : public resource {};

enum class buffer_use : std::uint8_t {
  /// The buffer is held as f32.
  general,
  /// It is written by `rms_norm`, `gated_linear` or attention and read only by products, so a back
  /// end may hold it at the precision that its products take.
  product_input,
};

/// Tokens in a page of keys and values.
inline constexpr std::uint32_t page_tokens = 16;

using page_id = std::uint32_t;

struct kv_shape {
  std::uint32_t layers = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;
};

/// Pages of keys and values. A page holds `page_tokens` tokens for every layer.
class kv_cache : public resource {};

} // namespace troupe::gpu
