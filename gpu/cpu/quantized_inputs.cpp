#include "gpu/cpu/quantized_inputs.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/quantized_inputs.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

/// The sum of each value and its neighbour in a pair.
HWY_INLINE vector pair_sums(const float* block, std::size_t at) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(tag, block[at] + block[at ^ 1]);
#else
  const vector values = hn::LoadU(tag, block + at);
  return hn::Add(values, hn::Reverse2(tag, values));
#endif
}

HWY_INLINE int_vector magnitude_bits(vector values) {
  return hn::BitCast(integers, hn::Abs(values));
}

/// Fills a block's values and scale, and returns the sum of each `Run` of values.
template <std::size_t Run, class Block>
HWY_INLINE std::array<std::int32_t, Block::size / Run> quantize(const float* in, Block& out) {
  // As integers, a NaN is the largest magnitude, and so spreads to the results through the scale.
  // The floor keeps the inverse finite.
  int_vector largest = magnitude_bits(hn::Set(tag, 1e-20F));
#pragma GCC unroll 4
  for (std::size_t i = 0; i < Block::size; i += lanes)
    largest = hn::Max(
        largest, hn::Max(magnitude_bits(hn::LoadU(tag, in + i)), magnitude_bits(pair_sums(in, i))));
  const vector absmax = hn::BitCast(tag, hn::MaxOfLanes(integers, largest));
  out.scale = hn::GetLane(absmax) * (1.0F / 127);
  const vector inverse = hn::Div(hn::Set(tag, 127.0F), absmax);
  const hn::Rebind<std::int8_t, floats> bytes;
  std::array<std::int32_t, Block::size / Run> sums;
  for (std::size_t run = 0; run < sums.size(); ++run) {
    int_vector total = hn::Zero(integers);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Run; i += lanes) {
      const int_vector rounded =
          hn::NearestInt(hn::Mul(hn::LoadU(tag, in + run * Run + i), inverse));
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, out.values + run * Run + i);
      total = hn::Add(total, rounded);
    }
    sums[run] = hn::GetLane(hn::SumOfLanes(integers, total));
  }
  return sums;
}

HWY_INLINE void quantize_block(const float* in, input_block& out) {
  const std::int32_t sum = quantize<input_block::size>(in, out)[0];
  out.offset = static_cast<float>(sum) * out.scale * -input_block::zero;
}

} // namespace

void quantize_blocks(const float* in, std::size_t size, input_block* out, std::size_t stride) {
  const std::size_t whole = size / input_block::size;
  for (std::size_t block = 0; block < whole; ++block)
    quantize_block(in + block * input_block::size, out[block * stride]);
  if (size % input_block::size > 0) { // Only int8 has rows that are not whole blocks.
    float rest[input_block::size] = {};
    std::copy_n(in + whole * input_block::size, size % input_block::size, rest);
    quantize_block(rest, out[whole * stride]);
  }
}

void quantize_superblocks(const float* in, std::size_t size, input_superblock* out,
                          std::size_t stride) {
  for (std::size_t block = 0; block < size / input_superblock::size; ++block) {
    input_superblock& own = out[block * stride];
    const auto sums = quantize<16>(in + block * input_superblock::size, own);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      own.sums_of_16[i] = static_cast<std::int16_t>(sums[i]);
      own.sums_of_32[i / 2] =
          static_cast<std::int16_t>(own.sums_of_16[i] + (i % 2 == 1 ? own.sums_of_16[i - 1] : 0));
    }
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(quantize_blocks);
HWY_EXPORT(quantize_superblocks);

void quantize_row(const float* in, std::size_t size, input_block* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(quantize_blocks)(in, size, out, stride);
}

void quantize_row(const float* in, std::size_t size, input_superblock* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(quantize_superblocks)(in, size, out, stride);
}

} // namespace troupe::gpu::cpu
#endif
