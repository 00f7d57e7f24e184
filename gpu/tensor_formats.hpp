#pragma once

#include "gpu/tensors.hpp"

#include <array>
#include <string_view>

/// The one description of each `tensor_type`. Every type with blocks is a case of one scheme, so a
/// back end needs one kernel for all of them:
///
///     weight = factor * (scale - scale_zero) * (level(code) - zero) - min_factor * min
///
/// A block has the two factors, each group within it has a scale and a min, and each weight a code.
namespace troupe::gpu {

/// How a block's factors are stored.
enum class factor_type : std::uint8_t {
  f16,
  bf16,
  /// One byte e, which stands for 2 to the power of e - 128.
  exponent,
};

using level_table = std::array<std::uint8_t, 16>;

struct tensor_format {
  /// The name that users know, as in "Q4_K".
  std::string_view name;
  /// The weights in a block, which is 1 for floats, and its size in a file.
  unsigned block = 1;
  unsigned block_bytes = 0;
  unsigned code_bits = 0;
  /// 0 or a power of two.
  unsigned zero = 0;
  /// The weights that share a scale and a min.
  unsigned group = 32;
  /// The size of a scale, and of a min. It is 0 where a block is one group, and both are 1.
  unsigned scale_bits = 0;
  unsigned scale_zero = 0;
  /// Whether there are mins. `zero` is then 0.
  bool has_mins = false;
  /// Whether codes stand for `levels`, and not for themselves.
  bool has_levels = false;
  level_table levels{};
  factor_type factor = factor_type::f16;
  /// Where in a file's block the factor lies. A `min_factor` follows it.
  unsigned factor_offset = 0;

  [[nodiscard]] constexpr unsigned groups() const { return block / group; }
  [[nodiscard]] constexpr unsigned level(unsigned code) const {
    return has_levels ? levels[code] : code;
  }
  [[nodiscard]] constexpr unsigned highest_level() const {
    unsigned highest = 0;
    for (unsigned code = 0; code < 1U << code_bits; ++code)
      highest = level(code) > highest ? level(code) : highest;
    return highest;
  }
  /// The size in a file of `weights`, which are whole blocks.
  [[nodiscard]] constexpr std::size_t bytes(std::size_t weights) const {
    return weights / block * block_bytes;
  }
};

inline constexpr level_table iq4_levels{1,   24,  45,  63,  79,  93,  106, 118,
                                        129, 141, 153, 166, 181, 197, 217, 241};
/// The odd numbers from -15 to 15.
inline constexpr level_table iq3_levels{17, 19, 21, 23, 25, 27, 29, 31, 15, 13, 11, 9, 7, 5, 3, 1};
/// Twice the values of a float with two bits of exponent and one of mantissa.
inline constexpr level_table fp4_levels{16, 17, 18, 19, 20, 22, 24, 28,
                                        16, 15, 14, 13, 12, 10, 8,  4};

/// The formats, in the order of `tensor_type`.
inline constexpr auto tensor_formats = std::to_array<tensor_format>({
    {.name = "BF16", .block_bytes = 2},
    {.name = "F16", .block_bytes = 2},
    {.name = "F32", .block_bytes = 4},
    {.name = "int8",
     .block = 32,
     .block_bytes = 34,
     .code_bits = 8,
     .zero = 128,
     .factor = factor_type::bf16},
    {.name = "Q4_0", .block = 32, .block_bytes = 18, .code_bits = 4, .zero = 8},
    {.name = "Q4_1", .block = 32, .block_bytes = 20, .code_bits = 4, .has_mins = true},
    {.name = "Q5_0", .block = 32, .block_bytes = 22, .code_bits = 5, .zero = 16},
    {.name = "Q5_1", .block = 32, .block_bytes = 24, .code_bits = 5, .has_mins = true},
    {.name = "Q8_0", .block = 32, .block_bytes = 34, .code_bits = 8, .zero = 128},
    {.name = "Q2_K",
     .block = 256,
     .block_bytes = 84,
     .code_bits = 2,
     .group = 16,
     .scale_bits = 4,
     .has_mins = true,
     .factor_offset = 80},
    {.name = "Q3_K",
     .block = 256,
     .block_bytes = 110,
     .code_bits = 3,
     .zero = 4,
     .group = 16,
     .scale_bits = 6,
     .scale_zero = 32,
     .factor_offset = 108},
    {.name = "Q4_K",
     .block = 256,
     .block_bytes = 144,
     .code_bits = 4,
     .scale_bits = 6,
     .has_mins = true},
    {.name = "Q5_K",
     .block = 256,
     .block_bytes = 176,
     .code_bits = 5,
     .scale_bits = 6,
     .has_mins = true},
    {.name = "Q6_K",
     .block = 256,
     .block_bytes = 210,
     .code_bits = 6,
     .zero = 32,
     .group = 16,
     .scale_bits = 8,
     .scale_zero = 128,
     .factor_offset = 208},
    {.name = "IQ4_NL",
     .block = 32,
     .block_bytes = 18,
     .code_bits = 4,
     .zero = 128,
     .has_levels = true,
     .levels = iq4_levels},
    {.name = "IQ4_XS",
     .block = 256,
     .block_bytes = 136,
     .code_bits = 4,
     .zero = 128,
     .scale_bits = 6,
     .scale_zero = 32,
     .has_levels = true,
     .levels = iq4_levels},
    {.name = "IQ3_S",
     .block = 256,
     .block_bytes = 110,
     .code_bits = 4,
     .zero = 16,
     .scale_bits = 5,
     .has_levels = true,
     .levels = iq3_levels},
    {.name = "MXFP4",
     .block = 32,
     .block_bytes = 17,
     .code_bits = 4,
     .zero = 16,
     .has_levels = true,
     .levels = fp4_levels,
     .factor = factor_type::exponent},
});

constexpr const tensor_format& format_of(tensor_type type) {
  return tensor_formats[static_cast<std::size_t>(type)];
}

inline constexpr auto tensor_types = [] {
  std::array<tensor_type, tensor_formats.size()> types{};
  for (std::size_t i = 0; i < types.size(); ++i)
    types[i] = static_cast<tensor_type>(i);
  return types;
}();
static_assert(tensor_types.back() == tensor_type::mxfp4);

} // namespace troupe::gpu
