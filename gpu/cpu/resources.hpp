#pragma once

#include "gpu/cpu/memory.hpp"
#include "gpu/operations.hpp"

#include <algorithm>
#include <vector>

namespace troupe::gpu::cpu {

constexpr std::size_t divide_up(std::size_t amount, std::size_t unit) {
  return (amount + unit - 1) / unit;
}

constexpr std::size_t round_up(std::size_t amount, std::size_t unit) {
  return divide_up(amount, unit) * unit;
}

/// Rows are padded to two of the widest vectors, so that kernels store whole vectors and a row's
/// last columns take the same path as its first.
inline constexpr std::size_t row_padding = 32;

/// Weights in panels. For each input in turn, a panel holds two vectors of outputs. As bf16 the
/// two share 32-bit words, the first in the low halves; otherwise the first precedes the second.
/// In a gated matrix the first is of the gate and the second of the up projection.
struct packed_matrix final : matrix {
  element_type type = element_type::f32;
  std::size_t inputs = 0;
  std::size_t lanes = 0;
  std::size_t panels = 0;
  memory data;

  [[nodiscard]] std::size_t panel_bytes() const { return inputs * 2 * lanes * element_bytes(type); }
  [[nodiscard]] std::byte* panel(std::size_t index) const {
    return data.get() + index * panel_bytes();
  }
};

struct host_parameter final : parameter {
  explicit host_parameter(std::span<const float> initial)
      : size(initial.size()), values(round_up(size, row_padding)) {
    std::ranges::copy(initial, values.begin());
  }

  std::size_t size;
  std::vector<float> values;
};

struct host_buffer final : buffer {
  host_buffer(std::size_t rows, std::size_t width)
      // An odd number of paddings keeps neighbouring rows out of each other's cache sets.
      : columns(width), stride((divide_up(width, row_padding) | 1U) * row_padding),
        data(map_memory(rows * stride * sizeof(float), page_size::normal)) {}

  [[nodiscard]] float* row(std::size_t index) const {
    return reinterpret_cast<float*>(data.get()) + index * stride;
  }

  std::size_t columns;
  std::size_t stride;
  memory data;
};

/// Keys and values as f16. One head's share of a page and layer is its keys as [dimension][token],
/// then its values as [dimension / 16][token][dimension % 16]: attention then runs along both with
/// no sum across a vector.
struct paged_cache final : kv_cache {
  static constexpr std::size_t value_block = 16;
  /// Pages move between machines under this name, so another layout needs another.
  static constexpr const char* form = "f16 by layer and head, keys by dimension, values in 16s";

  static std::size_t head_values(const kv_shape& shape) {
    return page_tokens * (shape.head_size + round_up(shape.head_size, value_block));
  }
  static std::size_t page_values(const kv_shape& shape) {
    return head_values(shape) * shape.kv_heads * shape.layers;
  }

  paged_cache(const kv_shape& dimensions, std::uint32_t pages)
      : shape(dimensions),
        data(map_memory(pages * page_values(shape) * sizeof(std::uint16_t), page_size::huge)) {}

  [[nodiscard]] std::uint16_t* keys(page_id page, std::size_t layer, std::size_t head) const {
    return reinterpret_cast<std::uint16_t*>(data.get()) + page * page_values(shape) +
           (layer * shape.kv_heads + head) * head_values(shape);
  }
  [[nodiscard]] std::size_t values_offset() const {
    return std::size_t{page_tokens} * shape.head_size;
  }

  kv_shape shape;
  memory data;
};

inline const packed_matrix& held(const matrix* resource) {
  return static_cast<const packed_matrix&>(*resource);
}
inline const host_parameter& held(const parameter* resource) {
  return static_cast<const host_parameter&>(*resource);
}
inline const host_buffer& held(const buffer* resource) {
  return static_cast<const host_buffer&>(*resource);
}
inline const paged_cache& held(const kv_cache* resource) {
  return static_cast<const paged_cache&>(*resource);
}

} // namespace troupe::gpu::cpu
