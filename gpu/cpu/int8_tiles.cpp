#include "gpu/cpu/product_tiles.hpp"

#include <cstring>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/int8_tiles.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/product_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<floats> integers;
using int_vector = hn::Vec<decltype(integers)>;

// In each lane, `dot` sums the products of four unsigned bytes of weights and four signed bytes of
// inputs, and `add_dot` does the same in one instruction on a CPU that has it. Highway has neither.
// Integer sums are exact, so the two agree.
#undef TROUPE_DOT_INSTRUCTION
#define TROUPE_DOT_INSTRUCTION (TROUPE_WIDE_X86 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON))

#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
/// NEON multiplies bytes of one kind, so the weights go back to being signed.
constexpr bool signs_weights = true;

HWY_INLINE int_vector dot(int_vector weights, int_vector inputs) {
  const int8x16_t left = vreinterpretq_s8_s32(weights.raw);
  const int8x16_t right = vreinterpretq_s8_s32(inputs.raw);
  return int_vector(vpaddlq_s16(
      vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right))));
}

HWY_INLINE void add_dot(int_vector weights, int_vector inputs, int_vector& sum) {
  asm volatile(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
               : "+w"(sum.raw)
               : "w"(weights.raw), "w"(inputs.raw));
}

bool has_dot_instruction() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}
#else
constexpr bool signs_weights = false;

HWY_INLINE int_vector dot(int_vector weights, int_vector inputs) {
#if TROUPE_AVX512
  return {_mm512_madd_epi16(_mm512_maddubs_epi16(weights.raw, inputs.raw), _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_madd_epi16(_mm256_maddubs_epi16(weights.raw, inputs.raw), _mm256_set1_epi16(1))};
#elif HWY_TARGET == HWY_SSE4
  return {_mm_madd_epi16(_mm_maddubs_epi16(weights.raw, inputs.raw), _mm_set1_epi16(1))};
#else
  int_vector sum = hn::Zero(integers);
  for (int shift = 0; shift < 32; shift += 8)
    sum = hn::Add(sum, hn::Mul(hn::And(hn::ShiftRightSame(weights, shift), hn::Set(integers, 0xFF)),
                               hn::ShiftRight<24>(hn::ShiftLeftSame(inputs, 24 - shift))));
  return sum;
#endif
}

#if HWY_TARGET == HWY_AVX2
HWY_INLINE void add_dot(int_vector weights, int_vector inputs, int_vector& sum) {
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(inputs.raw));
}

bool has_dot_instruction() {
  return __builtin_cpu_supports("avxvnni");
}
#elif TROUPE_WIDE_X86
HWY_INLINE void add_dot(int_vector weights, int_vector inputs, int_vector& sum) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
}

bool has_dot_instruction() {
  return __builtin_cpu_supports("avx512vnni");
}
#endif
#endif

/// sum += dot(weights, inputs), in the same register, for the reason that `add_product` gives.
HWY_INLINE void add_dot_in_steps(int_vector weights, int_vector inputs, int_vector& sum) {
#if TROUPE_WIDE_X86
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(dot(weights, inputs).raw));
#else
  sum = hn::Add(sum, dot(weights, inputs));
#endif
}

template <auto AddDot>
struct tiles {
  static constexpr std::size_t vector_bytes = 4 * lanes;
  static constexpr std::size_t steps = int8_group / 4;
  static constexpr std::size_t group_bytes = (2 * steps + 1) * vector_bytes;

  static constexpr std::size_t inputs_at_once = int8_group;

  static HWY_INLINE int_vector load_four(const std::byte* from) {
    const int_vector stored = hn::Load(integers, reinterpret_cast<const std::int32_t*>(from));
    return signs_weights ? hn::Xor(stored, hn::Set(integers, ~0x7F7F7F7F)) : stored;
  }

  template <bool Streaming, std::size_t Rows, std::size_t Panels>
  static HWY_INLINE void sum_group(const input_group* (&in)[Rows],
                                   const std::byte* (&weights)[Panels],
                                   int_vector (&sums)[Rows * Panels][2]) {
#pragma GCC unroll 12
    for (std::size_t i = 0; i < Rows * Panels; ++i)
      sums[i][0] = sums[i][1] = hn::Set(integers, signs_weights ? 0 : in[i % Rows]->offset);
#pragma GCC unroll 8
    for (std::size_t step = 0; step < steps; ++step)
#pragma GCC unroll 4
      for (std::size_t p = 0; p < Panels; ++p) {
        const std::byte* from = weights[p] + 2 * step * vector_bytes;
        if constexpr (Streaming)
          for (std::size_t line = 0; line < 2 * vector_bytes; line += cache_line)
            fetch_stream(from + line);
        const int_vector first = load_four(from);
        const int_vector second = load_four(from + vector_bytes);
#pragma GCC unroll 8
        for (std::size_t r = 0; r < Rows; ++r) {
          std::int32_t four = 0;
          std::memcpy(&four, in[r]->values + 4 * step, sizeof four);
          const int_vector inputs = hn::Set(integers, four);
          AddDot(first, inputs, sums[p * Rows + r][0]);
          AddDot(second, inputs, sums[p * Rows + r][1]);
        }
      }
  }

  template <std::size_t Rows, std::size_t Panels, bool Streaming>
  static void multiply(const product& job, std::size_t row, panel_group group, read_ahead& ahead) {
    fetch_outputs(job, row, Rows, group);
    const std::size_t groups = job.weights->groups();
    const input_group* in[Rows];
#pragma GCC unroll 8
    for (std::size_t r = 0; r < Rows; ++r)
      in[r] = job.quantized + (row + r) * groups;
    const std::byte* weights[Panels];
#pragma GCC unroll 4
    for (std::size_t p = 0; p < Panels; ++p)
      weights[p] = job.weights->panel(group[p]);
    vector totals[Rows * Panels][2];
#pragma GCC unroll 12
    for (auto& pair : totals)
      pair[0] = pair[1] = hn::Zero(tag);

    for (std::size_t left = groups; left > 0; --left) {
      // The totals stay in memory, which leaves the registers to the sums.
      asm volatile("" : : "r"(totals) : "memory");
      if constexpr (!Streaming)
        ahead.proceed();
      int_vector sums[Rows * Panels][2];
      sum_group<Streaming>(in, weights, sums);
#pragma GCC unroll 4
      for (std::size_t p = 0; p < Panels; ++p) {
        const std::byte* from = weights[p] + 2 * steps * vector_bytes;
        if constexpr (Streaming)
          fetch_stream(from);
        vector scales[2];
        load_weights<tensor_type::bf16>(from, scales[0], scales[1]);
#pragma GCC unroll 16
        for (std::size_t i = 0; i < 2 * Rows; ++i) {
          vector& total = totals[p * Rows + i / 2][i % 2];
          total = hn::MulAdd(hn::ConvertTo(tag, sums[p * Rows + i / 2][i % 2]),
                             hn::Mul(scales[i % 2], hn::Set(tag, in[i / 2]->scale)), total);
        }
      }
      advance_each(in, 1);
      advance_each(weights, group_bytes);
    }
    finish_tile(job, row, Rows, group, totals);
  }
};

/// The sum of each value and its neighbour in a pair.
HWY_INLINE vector pair_sums(const float* group, std::size_t at) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(tag, group[at] + group[at ^ 1]);
#else
  const vector values = hn::LoadU(tag, group + at);
  return hn::Add(values, hn::Reverse2(tag, values));
#endif
}

HWY_INLINE void quantize_inputs(const float* in, input_group& out) {
  // The floor keeps the inverse finite.
  vector absmax = hn::Set(tag, 1e-20F);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < int8_group; i += lanes)
    absmax = hn::Max(absmax, hn::Max(hn::Abs(hn::LoadU(tag, in + i)), hn::Abs(pair_sums(in, i))));
  absmax = hn::MaxOfLanes(tag, absmax);
  const vector inverse = hn::Div(hn::Set(tag, 127.0F), absmax);
  const hn::Rebind<std::int8_t, floats> bytes;
  int_vector total = hn::Zero(integers);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < int8_group; i += lanes) {
    const int_vector rounded = hn::NearestInt(hn::Mul(hn::LoadU(tag, in + i), inverse));
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, out.values + i);
    total = hn::Add(total, rounded);
  }
  out.offset = hn::GetLane(hn::Neg(hn::ShiftLeft<7>(hn::SumOfLanes(integers, total))));
  out.scale = hn::GetLane(absmax) * (1.0F / 127);
}

} // namespace

const tile_set* int8_tiles() {
#if TROUPE_DOT_INSTRUCTION
  static constexpr tile_set direct = list_tiles<tiles<add_dot>, sum_registers>();
  if (has_dot_instruction())
    return &direct;
#endif
  // The steps need two more registers, which a CPU with sixteen takes from the sums.
  static constexpr tile_set stepwise =
      list_tiles<tiles<add_dot_in_steps>, sum_registers == 12 ? 10 : sum_registers>();
  return &stepwise;
}

void quantize_row(const float* in, std::size_t size, input_group* out) {
  for (; size >= int8_group; size -= int8_group, in += int8_group)
    quantize_inputs(in, *out++);
  if (size > 0) {
    float rest[int8_group] = {};
    std::copy_n(in, size, rest);
    quantize_inputs(rest, *out);
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(int8_tiles);
HWY_EXPORT(quantize_row);

const tile_set& int8_tiles() {
  return *HWY_DYNAMIC_DISPATCH(int8_tiles)();
}

void quantize_row(const float* in, std::size_t size, input_group* out) {
  HWY_DYNAMIC_DISPATCH(quantize_row)(in, size, out);
}

} // namespace troupe::gpu::cpu
#endif
