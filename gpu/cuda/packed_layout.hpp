#pragma once

#include <cstddef>
#include <cstdint>

// How weights in blocks lie on a GPU. The terms are those of gpu/tensor_formats.hpp.
//
// A warp multiplies a tile of 32 outputs, in steps of 64 columns. Output 8 * slot + line of a tile
// belongs to lanes 4 * line to 4 * line + 3, and each of those has a quad, 4 neighbouring columns,
// of every piece of 16. A tile's steps follow each other, and each holds:
// - the codes' low bits, and then any high bits. Either kind is a plane of words, with those of the
//   32 lanes side by side. Quad 4 * slot + piece of a lane has a field in each byte of a word, and
//   the next quad lies above it, or in the next word;
// - for each group, a byte of scale for each line and slot, and then any mins.
// The factors lie apart, since a block can span several steps. Each of a tile's blocks has 16 bits
// for each line and slot, and then as many for any min factors.

namespace troupe::gpu::cuda {

inline constexpr unsigned tile_outputs = 32;
inline constexpr unsigned tile_lines = 8;
inline constexpr unsigned tile_slots = tile_outputs / tile_lines;
inline constexpr unsigned step_columns = 64;
inline constexpr unsigned piece_columns = 16;
inline constexpr unsigned step_pieces = step_columns / piece_columns;

/// What the product is compiled for. Formats that differ only in their levels, or in the type of
/// their factors, share a layout.
struct packed_layout {
  /// Codes of 8 bits are signed. Smaller ones without mins or levels count from the middle.
  unsigned code_bits;
  unsigned group;
  /// 0, 8, or 4 for a scale and a min in one byte.
  unsigned scale_bits;
  bool has_mins;
  bool has_levels;

  unsigned low_bits = code_bits == 8 ? 8 : code_bits >= 4 ? 4 : 2;
  unsigned block = scale_bits == 0 ? group : 256;
  /// What is added to a scale so that it is not negative.
  unsigned scale_zero = has_mins ? 0 : 128;
  unsigned code_bytes = tile_outputs * step_columns * code_bits / 8;
  unsigned group_bytes = tile_outputs * scale_bits * (has_mins ? 2 : 1) / 8;
  unsigned step_bytes = code_bytes + step_columns / group * group_bytes;
  unsigned factor_bytes = tile_outputs * (has_mins ? 4 : 2);
  /// The size of the factors of the blocks that a step touches.
  unsigned step_factor_bytes =
      block < step_columns ? step_columns / block * factor_bytes : factor_bytes;
};

inline constexpr packed_layout packed_layouts[] = {
    {8, 32, 0, false, false}, // int8, Q8_0
    {4, 32, 0, false, false}, // Q4_0
    {4, 32, 0, true, false},  // Q4_1
    {5, 32, 0, false, false}, // Q5_0
    {5, 32, 0, true, false},  // Q5_1
    {2, 16, 4, true, false},  // Q2_K
    {3, 16, 8, false, false}, // Q3_K
    {4, 32, 8, true, false},  // Q4_K
    {5, 32, 8, true, false},  // Q5_K
    {6, 16, 8, false, false}, // Q6_K
    {4, 32, 0, false, true},  // IQ4_NL, MXFP4
    {4, 32, 8, false, true},  // IQ4_XS, IQ3_S
};

/// Packed weights in a GPU's memory. They are padded with zeros to whole tiles and steps.
struct packed_rows {
  /// An index of `packed_layouts`.
  unsigned layout;
  unsigned tile_steps;
  unsigned tile_blocks;
  /// Whether the factors are bf16, and not f16. Those of a layout with scales or mins never are.
  bool has_bf16_factors;
  /// If the layout has levels, the low byte of each code's value as bf16, and then the high byte.
  unsigned levels[2][4];
  unsigned char* steps;
  unsigned char* factors;
};

} // namespace troupe::gpu::cuda
