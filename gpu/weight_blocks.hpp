#pragma once

#include "gpu/tensor_formats.hpp"

#include <vector>

namespace troupe::gpu {

/// One block of any type, in the terms of tensor_formats.hpp. A back end packs its own layout from
/// this, and so knows nothing of a file's. Entries past the type's own sizes hold anything.
struct weight_block {
  std::array<std::uint8_t, 256> codes{};
  std::array<std::uint8_t, 16> scales{};
  std::array<std::uint8_t, 16> mins{};
  /// The bits of the factors, in the type's `factor_type`.
  std::uint16_t factor = 0;
  std::uint16_t min_factor = 0;
};

/// Reads block `index` of a row, as the tensor's `held_type`, which has blocks. Every back end
/// rounds to int8 here, so all hold the same values; past the row's end those are zero.
void read_block(const host_tensor& tensor, std::size_t row, std::size_t index, weight_block& out);

float factor_value(factor_type type, std::uint16_t bits);

/// Writes the first `count` weights of a block.
void decode_block(const tensor_format& format, const weight_block& block, std::size_t count,
                  float* out);

/// All the values that a tensor of any type stands for.
std::vector<float> to_floats(const host_tensor& tensor);

} // namespace troupe::gpu
