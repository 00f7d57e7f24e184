#pragma once

#include "gpu/elements.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace troupe::gpu {

/// Neighbours in a row of weights, as `weight_form::int8` holds them: weight i is values[i] *
/// scale.
struct weight_group {
  /// The values are in [-127, 127], and 0 past the row's end.
  std::array<std::int8_t, int8_group> values{};
  /// The scale, as bf16.
  std::uint16_t scale = 0;
};

inline constexpr double int8_weight_bytes = double{sizeof(weight_group)} / int8_group;

/// Every back end rounds weights here, so all hold the same values. The loops have a fixed length
/// and no branch, which lets the compiler vectorise them.
inline weight_group quantize_group(const host_tensor& tensor, std::size_t row, std::size_t group) {
  const std::size_t first = row * tensor.columns + group * int8_group;
  const std::size_t count = std::min(int8_group, tensor.columns - group * int8_group);
  std::array<float, int8_group> weights{};
  if (tensor.type == element_type::bf16 && count == int8_group) {
    std::array<std::uint16_t, int8_group> bits{};
    std::memcpy(bits.data(), tensor.data + first * sizeof(std::uint16_t), sizeof bits);
    std::ranges::transform(bits, weights.begin(), bf16_to_float);
  } else {
    for (std::size_t i = 0; i < count; ++i)
      weights[i] = element_at(tensor, first + i);
  }

  std::int32_t largest = 0; // The bits of a magnitude rise with its value.
  for (const float weight : weights)
    largest = std::max(largest, std::bit_cast<std::int32_t>(weight) & 0x7FFFFFFF);
  const float step = std::bit_cast<float>(largest) / 127;
  weight_group result;
  if (step < std::numeric_limits<float>::min())
    return result;
  // Rounded up, so that the largest weight still fits. A NaN stays one.
  result.scale = static_cast<std::uint16_t>(
      std::min((std::bit_cast<std::uint32_t>(step) + 0xFFFF) >> 16, 0x7FFFU));
  const float inverse = 1 / bf16_to_float(result.scale);
  for (std::size_t i = 0; i < int8_group; ++i) // The addition leaves the nearest integer lowest.
    result.values[i] =
        static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(weights[i] * inverse + 0x1.8p23F));
  return result;
}

} // namespace troupe::gpu
