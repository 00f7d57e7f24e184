#pragma once

#include "gpu/tensors.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace troupe::gpu {

inline float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

/// Rounds a finite value to the nearest, ties to even.
inline std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

inline float f16_to_float(std::uint16_t bits) {
  const std::uint32_t magnitude = (bits & 0x7FFFU) << 13;
  const bool finite = (bits & 0x7C00) != 0x7C00;
  // The product moves the exponent's bias from 15 to 127, and normalises small values.
  const float value = finite ? std::bit_cast<float>(magnitude) * 0x1p112F
                             : std::bit_cast<float>(magnitude | 0x7F800000);
  return (bits & 0x8000) != 0 ? -value : value;
}

/// The value at `index` in a tensor of floats, counted along the rows.
inline float element_at(const host_tensor& tensor, std::size_t index) {
  const std::byte* address = tensor.data + index * element_bytes(tensor.type);
  if (tensor.type == tensor_type::f32) {
    float value = 0;
    std::memcpy(&value, address, sizeof value);
    return value;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, address, sizeof bits);
  return tensor.type == tensor_type::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

} // namespace troupe::gpu
