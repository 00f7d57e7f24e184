// Unpacks a panel's blocks in registers. Included once for each Highway target.
#if defined(TROUPE_GPU_CPU_BLOCK_UNPACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_GPU_CPU_BLOCK_UNPACKING_INL
#undef TROUPE_GPU_CPU_BLOCK_UNPACKING_INL
#else
#define TROUPE_GPU_CPU_BLOCK_UNPACKING_INL
#endif

#include "gpu/cpu/byte_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {

/// Reads one of a panel's two vectors, the `half`, from a row of words.
HWY_INLINE int_vector load_words(const std::byte* rows, std::size_t row, std::size_t half) {
  return hn::LoadU(integers,
                   reinterpret_cast<const std::int32_t*>(rows) + (2 * row + half) * lanes);
}

/// Moves bit `from` to bit `to`, and keeps the bits of `mask`.
HWY_INLINE int_vector move_bits(int_vector words, unsigned from, unsigned to, std::uint32_t mask) {
  const hn::RebindToUnsigned<floats> naturals;
  auto moved = hn::BitCast(naturals, words);
  if (from != to)
    moved = from > to ? hn::ShiftRightSame(moved, static_cast<int>(from - to))
                      : hn::ShiftLeftSame(moved, static_cast<int>(to - from));
  return hn::BitCast(integers,
                     mask == UINT32_MAX ? moved : hn::And(moved, hn::Set(naturals, mask)));
}

/// Replaces each byte, which is below 16, with its level.
HWY_INLINE int_vector look_up(const level_table& levels, int_vector codes) {
#if HWY_TARGET == HWY_SCALAR
  std::uint32_t found = 0;
  for (int shift = 0; shift < 32; shift += 8)
    found |= std::uint32_t{levels[hn::GetLane(codes) >> shift & 15]} << shift;
  return hn::Set(integers, static_cast<std::int32_t>(found));
#else
  const hn::Repartition<std::uint8_t, floats> bytes;
  return hn::BitCast(integers, hn::TableLookupBytes(hn::LoadDup128(bytes, levels.data()),
                                                    hn::BitCast(bytes, codes)));
#endif
}

template <tensor_type Type>
struct block_unpacking {
  static constexpr block_layout layout{Type, lanes};
  static constexpr const tensor_format& format = layout.format;
  /// Whether 128 comes off each level, and so off the zero, to make it fit a signed byte.
  static constexpr bool lowers_levels = weights_are_signed && format.highest_level() > 127;
  static constexpr unsigned zero = format.zero - (lowers_levels ? 128 : 0);
  /// Whether a slice is, as it lies, what `levels` would make of it.
  static constexpr bool is_unpacked = format.code_bits == 8 && !lowers_levels;
  alignas(16) static constexpr level_table table = format.levels;

  /// The four levels in each lane for one step of a slice.
  static HWY_INLINE int_vector levels(const std::byte* slice, unsigned step, std::size_t half) {
    const code_place low = layout.low(step);
    int_vector codes = move_bits(load_words(slice, low.word, half), low.shift, 0, low.mask);
    if constexpr (layout.high_bits > 0) {
      const code_place high = layout.high(step);
      codes = hn::Or(codes, move_bits(load_words(slice, high.word, half), high.shift,
                                      layout.low_bits, high.mask << layout.low_bits));
    }
    if constexpr (format.has_levels)
      codes = look_up(table, codes);
    return lowers_levels ? hn::Xor(codes, hn::Set(integers, ~0x7F7F7F7F)) : codes;
  }

  static HWY_INLINE vector factor(const std::byte* block, std::size_t half) {
    return load_factors(block, half);
  }
  static HWY_INLINE vector min_factor(const std::byte* block, std::size_t half) {
    return load_factors(block + layout.min_factors, half);
  }

  /// A group's scale less the `scale_zero`, or if `index` is past the groups, a min.
  static HWY_INLINE int_vector field(const std::byte* block, unsigned index, std::size_t half) {
    constexpr std::uint32_t mask = (1U << format.scale_bits) - 1;
    const unsigned row = index * format.scale_bits / 32;
    const unsigned bit = index * format.scale_bits % 32;
    const std::byte* rows = block + layout.scales;
    int_vector value = move_bits(load_words(rows, row, half), bit, 0,
                                 bit + format.scale_bits >= 32 ? UINT32_MAX : mask);
    if (bit + format.scale_bits > 32)
      value = hn::Or(value, move_bits(load_words(rows, row + 1, half), 0, 32 - bit, mask));
    return hn::Sub(value, hn::Set(integers, static_cast<std::int32_t>(format.scale_zero)));
  }

private:
  static HWY_INLINE vector load_factors(const std::byte* from, std::size_t half) {
    const auto* pairs = reinterpret_cast<const std::uint16_t*>(from) + half * lanes;
    if constexpr (format.factor == factor_type::f16) {
      return load_f16(pairs);
    } else if constexpr (format.factor == factor_type::bf16) {
      const hn::Rebind<std::uint16_t, floats> halves;
      return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(integers, hn::LoadU(halves, pairs))));
    } else {
      const hn::Rebind<std::uint8_t, floats> bytes;
      const auto exponents =
          hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from) + half * lanes);
      // The two lowest factors, which are too small for a normal float, become zero.
      const int_vector lowered = hn::Sub(hn::PromoteTo(integers, exponents), hn::Set(integers, 1));
      return hn::BitCast(tag, hn::ShiftLeft<23>(hn::Max(lowered, hn::Zero(integers))));
    }
  }
};

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
