#include "gpu/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/input_slices.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

/// The sum of each value and its neighbour in a pair.
HWY_INLINE vector pair_sums(const float* slice, std::size_t at) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(tag, slice[at] + slice[at ^ 1]);
#else
  const vector values = hn::LoadU(tag, slice + at);
  return hn::Add(values, hn::Reverse2(tag, values));
#endif
}

HWY_INLINE void quantize_slice(const float* in, input_slice& out) {
  // The floor keeps the inverse finite.
  vector absmax = hn::Set(tag, 1e-20F);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < slice_inputs; i += lanes)
    absmax = hn::Max(absmax, hn::Max(hn::Abs(hn::LoadU(tag, in + i)), hn::Abs(pair_sums(in, i))));
  absmax = hn::MaxOfLanes(tag, absmax);
  const vector inverse = hn::Div(hn::Set(tag, 127.0F), absmax);
  const hn::Rebind<std::int8_t, floats> bytes;
  int_vector halves[2] = {hn::Zero(integers), hn::Zero(integers)};
#pragma GCC unroll 8
  for (std::size_t i = 0; i < slice_inputs; i += lanes) {
    const int_vector rounded = hn::NearestInt(hn::Mul(hn::LoadU(tag, in + i), inverse));
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, out.values + i);
    halves[2 * i / slice_inputs] = hn::Add(halves[2 * i / slice_inputs], rounded);
  }
  const std::int32_t first = hn::GetLane(hn::SumOfLanes(integers, halves[0]));
  const std::int32_t second = hn::GetLane(hn::SumOfLanes(integers, halves[1]));
  const float scale = hn::GetLane(absmax) * (1.0F / 127);
  out.scale = scale;
  out.sum = static_cast<float>(first + second) * scale;
  out.half_sums[0] = static_cast<float>(first) * scale;
  out.half_sums[1] = static_cast<float>(second) * scale;
}

} // namespace

void quantize_row(const float* in, std::size_t size, input_slice* out, std::size_t stride) {
  const std::size_t whole = size / slice_inputs;
  for (std::size_t slice = 0; slice < whole; ++slice)
    quantize_slice(in + slice * slice_inputs, out[slice * stride]);
  if (size % slice_inputs > 0) {
    float rest[slice_inputs] = {};
    std::copy_n(in + whole * slice_inputs, size % slice_inputs, rest);
    quantize_slice(rest, out[whole * stride]);
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(quantize_row);

void quantize_row(const float* in, std::size_t size, input_slice* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(quantize_row)(in, size, out, stride);
}

} // namespace troupe::gpu::cpu
#endif
