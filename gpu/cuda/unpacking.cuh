#pragma once

#include "gpu/cuda/kernel_support.cuh"

// Reads the layout of packed_layout.hpp. With a constant layout and place, each function is a few
// instructions. None converts an integer, since a GPU has too few units for that to keep up.

namespace troupe::gpu::cuda {

/// Four integers as bf16, which holds them exactly.
struct bf16_quad {
  unsigned front;
  unsigned back;
};

/// 128 plus each byte below 128. A byte of 128 gives 256.
__device__ __forceinline__ bf16_quad raised(unsigned bytes) {
  return {__byte_perm(bytes, 0x43, 0x4140), __byte_perm(bytes, 0x43, 0x4342)};
}

/// left - right, for bytes that `raised` takes.
__device__ __forceinline__ bf16_quad difference(unsigned left, unsigned right) {
  return {subtract_pairs(raised(left).front, raised(right).front),
          subtract_pairs(raised(left).back, raised(right).back)};
}

/// The entries of a table of 16 bytes for the four lowest nibbles of `codes`.
__device__ __forceinline__ unsigned look_up(const unsigned (&table)[4], unsigned codes) {
  return __byte_perm(__byte_perm(table[0], table[1], codes), __byte_perm(table[2], table[3], codes),
                     (codes >> 1 & 0x4444) | 0x3210);
}

/// What `unpack_quad` leaves on top of each level. A product with mins has the sums of its inputs
/// at hand, and takes this off with the min, once for a group.
__device__ __forceinline__ float level_excess(const packed_layout& layout) {
  return layout.has_mins ? 128 : 0;
}

/// level(code) - zero + excess for one quad of a lane. `word(i)` is the lane's word i of the step.
template <class Word>
__device__ __forceinline__ bf16_quad unpack_quad(const packed_layout& layout,
                                                 const packed_rows& weights, unsigned quad,
                                                 Word word) {
  constexpr unsigned each_byte = 0x01010101;
  const auto fields = [&](unsigned first_word, unsigned bits) {
    return word(first_word + quad * bits / 8) >> (quad * bits % 8) & each_byte * ((1U << bits) - 1);
  };
  if (layout.has_levels) {
    // The two quads of a word alternate in its nibbles, and share these look-ups.
    const auto pair = [&](unsigned codes) {
      return __byte_perm(look_up(weights.levels[0], codes), look_up(weights.levels[1], codes),
                         quad % 2 == 0 ? 0x6240 : 0x7351);
    };
    return {pair(word(quad / 2)), pair(word(quad / 2) >> 16)};
  }
  unsigned bytes = fields(0, layout.low_bits);
  if (layout.code_bits != layout.low_bits)
    bytes |= fields(2 * layout.low_bits, layout.code_bits - layout.low_bits) << layout.low_bits;
  if (layout.code_bits == 8)
    return difference(bytes & each_byte * 0x7F, bytes & each_byte * 0x80);
  return layout.has_mins ? raised(bytes) : difference(bytes, each_byte << (layout.code_bits - 1));
}

/// For each slot of a line, weight = scale * (level(code) - zero) - min.
struct group_scales {
  float scale[tile_slots];
  float min[tile_slots];
};

/// factor * (byte `slot` of `bytes` - zero). For a factor from f16, nothing here rounds.
__device__ __forceinline__ float times_byte(float factor, unsigned bytes, unsigned slot,
                                            unsigned zero) {
  const float above_32768 = __uint_as_float(__byte_perm(bytes, 0x47000000, 0x7404 | slot << 4));
  return fmaf(above_32768, factor, factor * -static_cast<float>(32768 + zero));
}

/// Reads group `group` of a step. `factors` are those of the first block that the step touches.
__device__ __forceinline__ group_scales unpack_scales(const packed_layout& layout,
                                                      const packed_rows& weights,
                                                      const unsigned char* step,
                                                      const unsigned char* factors, unsigned group,
                                                      unsigned line) {
  const auto* of_block = reinterpret_cast<const uint2*>(
      factors + (layout.scale_bits == 0 ? group * layout.factor_bytes : 0));
  const uint2 factor = of_block[line];
  const uint2 min_factor = layout.has_mins ? of_block[tile_lines + line] : uint2{};
  const auto* of_group =
      reinterpret_cast<const unsigned*>(step + (layout.code_bytes + group * layout.group_bytes));
  unsigned scales = layout.scale_bits != 0 ? of_group[line] : 0;
  unsigned mins = layout.scale_bits == 8 && layout.has_mins ? of_group[tile_lines + line] : 0;
  if (layout.scale_bits == 4) {
    mins = scales >> 4 & 0x0F0F0F0F;
    scales &= 0x0F0F0F0F;
  }
  const bool is_bf16 = layout.scale_bits == 0 && !layout.has_mins && weights.has_bf16_factors;

  group_scales result;
#pragma unroll
  for (unsigned slot = 0; slot < tile_slots; ++slot) {
    const auto widen = [&](uint2 four) {
      const auto bits = static_cast<std::uint16_t>((slot < 2 ? four.x : four.y) >> (slot % 2 * 16));
      return is_bf16 ? __uint_as_float(unsigned{bits} << 16) : widen_f16(bits);
    };
    result.scale[slot] = widen(factor);
    result.min[slot] = widen(min_factor);
    if (layout.scale_bits != 0) {
      result.scale[slot] = times_byte(result.scale[slot], scales, slot, layout.scale_zero);
      result.min[slot] = times_byte(result.min[slot], mins, slot, 0);
    }
  }
  return result;
}

__device__ __forceinline__ const unsigned char*
steps_of(const packed_layout& layout, const packed_rows& weights, std::size_t tile) {
  return weights.steps + tile * weights.tile_steps * layout.step_bytes;
}

__device__ __forceinline__ const unsigned char*
factors_of(const packed_layout& layout, const packed_rows& weights, std::size_t tile) {
  return weights.factors + tile * weights.tile_blocks * layout.factor_bytes;
}

/// Where among a tile's factors those of a step start.
__device__ __forceinline__ unsigned factor_offset(const packed_layout& layout, unsigned step) {
  return step * step_columns / layout.block * layout.factor_bytes;
}

} // namespace troupe::gpu::cuda
