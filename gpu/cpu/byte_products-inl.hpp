// Dot products of bytes, which Highway lacks. Included once for each Highway target.
#if defined(TROUPE_GPU_CPU_BYTE_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_GPU_CPU_BYTE_PRODUCTS_INL
#undef TROUPE_GPU_CPU_BYTE_PRODUCTS_INL
#else
#define TROUPE_GPU_CPU_BYTE_PRODUCTS_INL
#endif

#include "gpu/cpu/vectors-inl.hpp"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#undef TROUPE_NEON
#define TROUPE_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
#undef TROUPE_DOT_INSTRUCTION
#define TROUPE_DOT_INSTRUCTION (TROUPE_WIDE_X86 || TROUPE_NEON)
#undef TROUPE_PAIR_SUMS
#define TROUPE_PAIR_SUMS (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {

// Each struct is a way to sum, in each lane, the products of four bytes of weights and four signed
// bytes of inputs. `first` starts a sum, `add` goes on with it, and `total` gives it as 32 bits.
// Integer sums are exact, so all ways agree.

/// NEON multiplies bytes of one kind, so it takes the weights as signed. Others take them as
/// unsigned.
inline constexpr bool weights_are_signed = TROUPE_NEON;

#if TROUPE_PAIR_SUMS
/// Sums each two products in 16 bits, and joins the halves of a lane only at the end. That takes
/// half of the multiplications of `stepwise_dot`, but suits only small weights.
struct short_dot {
  static HWY_INLINE int_vector first(int_vector weights, int_vector inputs) {
#if TROUPE_AVX512
    return {_mm512_maddubs_epi16(weights.raw, inputs.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_maddubs_epi16(weights.raw, inputs.raw)};
#else
    return {_mm_maddubs_epi16(weights.raw, inputs.raw)};
#endif
  }

  /// The sum keeps its register, for the reason that `add_product` gives.
  static HWY_INLINE void add(int_vector weights, int_vector inputs, int_vector& sum) {
#if TROUPE_WIDE_X86
    asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(first(weights, inputs).raw));
#else
    sum.raw = _mm_add_epi16(sum.raw, first(weights, inputs).raw);
#endif
  }

  static HWY_INLINE int_vector total(int_vector sum) {
#if TROUPE_AVX512
    return {_mm512_madd_epi16(sum.raw, _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_madd_epi16(sum.raw, _mm256_set1_epi16(1))};
#else
    return {_mm_madd_epi16(sum.raw, _mm_set1_epi16(1))};
#endif
  }
};
#endif

/// Works on any CPU, with any weights.
struct stepwise_dot {
  static HWY_INLINE int_vector first(int_vector weights, int_vector inputs) {
#if TROUPE_PAIR_SUMS
    return short_dot::total(short_dot::first(weights, inputs));
#elif TROUPE_NEON
    const int8x16_t left = vreinterpretq_s8_s32(weights.raw);
    const int8x16_t right = vreinterpretq_s8_s32(inputs.raw);
    return int_vector(vpaddlq_s16(
        vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right))));
#else
    int_vector sum = hn::Zero(integers);
    for (int shift = 0; shift < 32; shift += 8)
      sum =
          hn::Add(sum, hn::Mul(hn::And(hn::ShiftRightSame(weights, shift), hn::Set(integers, 0xFF)),
                               hn::ShiftRight<24>(hn::ShiftLeftSame(inputs, 24 - shift))));
    return sum;
#endif
  }

  static HWY_INLINE void add(int_vector weights, int_vector inputs, int_vector& sum) {
#if TROUPE_WIDE_X86
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(first(weights, inputs).raw));
#else
    sum = hn::Add(sum, first(weights, inputs));
#endif
  }

  static HWY_INLINE int_vector total(int_vector sum) { return sum; }
};

#if !TROUPE_PAIR_SUMS
using short_dot = stepwise_dot;
#endif

#if TROUPE_DOT_INSTRUCTION
/// Takes one instruction a step, on a CPU that has it.
struct direct_dot {
  static bool is_supported() {
#if TROUPE_NEON
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif TROUPE_AVX512
    return __builtin_cpu_supports("avx512vnni");
#else
    return __builtin_cpu_supports("avxvnni");
#endif
  }

  static HWY_INLINE int_vector first(int_vector weights, int_vector inputs) {
    int_vector sum = hn::Zero(integers);
    add(weights, inputs, sum);
    return sum;
  }

  static HWY_INLINE void add(int_vector weights, int_vector inputs, int_vector& sum) {
#if TROUPE_NEON
    asm volatile(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(weights.raw), "w"(inputs.raw));
#elif TROUPE_AVX512
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(inputs.raw));
#endif
  }

  static HWY_INLINE int_vector total(int_vector sum) { return sum; }
};
#endif

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
