#include "gpu/weight_blocks.hpp"

#include "base/ensure.hpp"
#include "gpu/elements.hpp"
#include "gpu/iq3_s_grid.hpp"

#include <algorithm>
#include <limits>

namespace troupe::gpu {
namespace {

using bytes = const std::uint8_t*;

template <class Integer>
Integer read_as(bytes from) {
  Integer value = 0;
  std::memcpy(&value, from, sizeof value);
  return value;
}

/// GGUF packs `Run` fields of `Bits` into as many bytes, then the next `Run` above them, until the
/// bytes are full. This moves `Count` such fields to bit `Shift` of each of `out`, above what is
/// there. It works on several bytes at once, since a model has billions.
template <unsigned Count, unsigned Bits, unsigned Run, unsigned Shift = 0>
void add_fields(bytes from, std::uint8_t* out) {
  using word = std::conditional_t<Run >= 8, std::uint64_t,
                                  std::conditional_t<Run == 4, std::uint32_t, std::uint8_t>>;
  constexpr auto mask = static_cast<word>(0x0101010101010101ULL * ((1U << Bits) - 1));
  constexpr std::size_t in_byte = 8 / Bits;
#pragma GCC unroll 32
  for (std::size_t i = 0; i < Count; i += sizeof(word)) {
    const word packed = read_as<word>(from + i / (in_byte * Run) * Run + i % Run);
    auto fields = static_cast<word>((packed >> (i / Run % in_byte * Bits) & mask) << Shift);
    if constexpr (Shift != 0)
      fields |= read_as<word>(out + i);
    std::memcpy(out + i, &fields, sizeof fields);
  }
}

/// Sets bit `Shift` of each of `Count` codes from consecutive bits.
template <unsigned Count, unsigned Shift>
void add_bits(bytes from, std::uint8_t* out) {
  for (std::size_t i = 0; i < Count; i += 8) {
    // Byte n keeps bit n of its copy, and the sum carries that to its top.
    const std::uint64_t own = from[i / 8] * 0x0101010101010101ULL & 0x8040201008040201ULL;
    const std::uint64_t tops = (own + 0x7F7F7F7F7F7F7F7FULL) & 0x8080808080808080ULL;
    const std::uint64_t codes = read_as<std::uint64_t>(out + i) | tops >> (7 - Shift);
    std::memcpy(out + i, &codes, sizeof codes);
  }
}

/// Adds 128 to signed bytes.
template <unsigned Count>
void read_signed(bytes from, std::uint8_t* out) {
  for (std::size_t i = 0; i < Count; i += 8) {
    const std::uint64_t raised = read_as<std::uint64_t>(from + i) ^ 0x8080808080808080ULL;
    std::memcpy(out + i, &raised, sizeof raised);
  }
}

/// Reads the eight scales and mins of Q4_K and Q5_K. The last four of each have their high bits
/// above the first four.
void read_scales_and_mins(bytes from, weight_block& out) {
  for (unsigned i = 0; i < 4; ++i) {
    out.scales[i] = from[i] & 63;
    out.mins[i] = from[4 + i] & 63;
    out.scales[4 + i] = static_cast<std::uint8_t>((from[8 + i] & 15) | from[i] >> 6 << 4);
    out.mins[4 + i] = static_cast<std::uint8_t>(from[8 + i] >> 4 | from[4 + i] >> 6 << 4);
  }
}

void read_iq3_s(bytes from, weight_block& out) {
  for (std::size_t four = 0; four < 64; ++four) {
    const unsigned entry =
        iq3_s_grid[from[2 + four] | (from[66 + four / 8] >> (four % 8) & 1) << 8];
    for (std::size_t i = 0; i < 4; ++i)
      out.codes[4 * four + i] = entry >> (4 * i) & 7;
  }
  add_bits<256, 3>(from + 74, out.codes.data());
  for (unsigned i = 0; i < 8; ++i)
    out.scales[i] = static_cast<std::uint8_t>(1 + 2 * (from[106 + i / 2] >> (i % 2 * 4) & 15));
}

/// Reads all but the factors from a block of a file.
void read_fields(tensor_type type, bytes from, weight_block& out) {
  using enum tensor_type;
  std::uint8_t* const codes = out.codes.data();
  const unsigned size = format_of(type).block_bytes;
  switch (type) {
  case q4_0:
  case q4_1:
  case iq4_nl:
  case mxfp4:
    return add_fields<32, 4, 16>(from + size - 16, codes);
  case q5_0:
  case q5_1:
    add_fields<32, 4, 16>(from + size - 16, codes);
    return add_bits<32, 4>(from + size - 20, codes);
  case q8_0:
    return read_signed<32>(from + 2, codes);
  case q2_k:
    for (unsigned i = 0; i < 16; ++i) {
      out.scales[i] = from[i] & 15;
      out.mins[i] = from[i] >> 4;
    }
    return add_fields<256, 2, 32>(from + 16, codes);
  case q3_k:
    add_fields<16, 4, 8>(from + 96, out.scales.data());
    add_fields<16, 2, 4, 4>(from + 104, out.scales.data());
    add_fields<256, 2, 32>(from + 32, codes);
    return add_fields<256, 1, 32, 2>(from, codes);
  case q4_k:
    read_scales_and_mins(from + 4, out);
    return add_fields<256, 4, 32>(from + 16, codes);
  case q5_k:
    read_scales_and_mins(from + 4, out);
    add_fields<256, 4, 32>(from + 48, codes);
    return add_fields<256, 1, 32, 4>(from + 16, codes);
  case q6_k:
    read_signed<16>(from + 192, out.scales.data());
    add_fields<256, 4, 64>(from, codes);
    return add_fields<256, 2, 32, 4>(from + 128, codes);
  case iq4_xs:
    add_fields<8, 4, 1>(from + 4, out.scales.data());
    add_fields<8, 2, 1, 4>(from + 2, out.scales.data());
    return add_fields<256, 4, 16>(from + 8, codes);
  case iq3_s:
    return read_iq3_s(from, out);
  case bf16:
  case f16:
  case f32:
  case int8:
    break;
  }
  ensure(false, "only a type of blocks is read as blocks");
}

/// The loops have a fixed length and no branch, which lets the compiler vectorise them.
void round_to_int8(const host_tensor& tensor, std::size_t row, std::size_t index,
                   weight_block& out) {
  constexpr std::size_t size = format_of(tensor_type::int8).block;
  const std::size_t first = row * tensor.columns + index * size;
  const std::size_t count = std::min(size, tensor.columns - index * size);
  std::array<float, size> weights{};
  if (tensor.type == tensor_type::bf16 && count == size) {
    std::array<std::uint16_t, size> bits{};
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
  const bool is_zero = step < std::numeric_limits<float>::min();
  // Rounded up, so that the largest weight still fits. A NaN stays one.
  out.factor = is_zero ? 0
                       : static_cast<std::uint16_t>(std::min(
                             (std::bit_cast<std::uint32_t>(step) + 0xFFFF) >> 16, 0x7FFFU));
  const float inverse = is_zero ? 0 : 1 / bf16_to_float(out.factor);
  for (std::size_t i = 0; i < size; ++i) // The addition leaves the nearest integer lowest.
    out.codes[i] = static_cast<std::uint8_t>(
        std::bit_cast<std::uint32_t>(weights[i] * inverse + 0x1.8p23F) ^ 0x80);
}

} // namespace

void read_block(const host_tensor& tensor, std::size_t row, std::size_t index, weight_block& out) {
  out.scales[0] = out.mins[0] = 1;
  if (tensor.as_int8)
    return round_to_int8(tensor, row, index, out);
  const tensor_format& format = format_of(tensor.type);
  // The sizes are powers of two, and a shift is much faster than a division.
  const std::size_t blocks = tensor.columns >> std::countr_zero(format.block);
  const auto* from =
      reinterpret_cast<bytes>(tensor.data) + (row * blocks + index) * format.block_bytes;
  const bytes factors = from + format.factor_offset;
  out.factor = format.factor == factor_type::exponent ? *factors : read_as<std::uint16_t>(factors);
  // Q4_1 and Q5_1 add their min, where the others subtract it.
  if (format.has_mins)
    out.min_factor = read_as<std::uint16_t>(factors + 2) ^ (format.scale_bits == 0 ? 0x8000 : 0);
  read_fields(tensor.type, from, out);
}

float factor_value(factor_type type, std::uint16_t bits) {
  if (type == factor_type::exponent)
    return std::ldexp(1.0F, bits - 128);
  return type == factor_type::f16 ? f16_to_float(bits) : bf16_to_float(bits);
}

void decode_block(const tensor_format& format, const weight_block& block, std::size_t count,
                  float* out) {
  const float factor = factor_value(format.factor, block.factor);
  const float min_factor = format.has_mins ? f16_to_float(block.min_factor) : 0;
  for (std::size_t first = 0, group = 0; first < count; first += format.group, ++group) {
    const float scale =
        factor * (static_cast<float>(block.scales[group]) - static_cast<float>(format.scale_zero));
    const float min = min_factor * static_cast<float>(block.mins[group]);
    for (std::size_t i = first; i < std::min<std::size_t>(count, first + format.group); ++i)
      out[i] = scale * (static_cast<float>(format.level(block.codes[i])) -
                        static_cast<float>(format.zero)) -
               min;
  }
}

std::vector<float> to_floats(const host_tensor& tensor) {
  std::vector<float> values(tensor.rows * tensor.columns);
  if (is_float(tensor.held_type())) {
    for (std::size_t index = 0; index < values.size(); ++index)
      values[index] = element_at(tensor, index);
    return values;
  }
  const tensor_format& format = format_of(tensor.held_type());
  weight_block block;
  for (std::size_t row = 0; row < tensor.rows; ++row)
    for (std::size_t first = 0; first < tensor.columns; first += format.block) {
      read_block(tensor, row, first / format.block, block);
      decode_block(format, block, std::min<std::size_t>(format.block, tensor.columns - first),
                   &values[row * tensor.columns + first]);
    }
  return values;
}

} // namespace troupe::gpu
