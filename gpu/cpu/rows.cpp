#include "gpu/cpu/kernels.hpp"

#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

void rotate(float* head, const float* angles, std::size_t half) {
  for (std::size_t i = 0; i < half; i += lanes) {
    const vector cosine = hn::LoadU(tag, angles + i);
    const vector sine = hn::LoadU(tag, angles + half + i);
    const vector first = hn::LoadU(tag, head + i);
    const vector second = hn::LoadU(tag, head + half + i);
    store_within(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), head + i, half - i);
    store_within(hn::MulAdd(first, sine, hn::Mul(second, cosine)), head + half + i, half - i);
  }
}

/// Stores dimension i as f16 at `to[offset_of(i)]`, saturating so that the cache holds no infinity.
/// Within a vector, offsets are `Step` apart.
template <std::size_t Step, class Offset>
HWY_INLINE void store_halves(const float* head, std::size_t size, std::uint16_t* to,
                             Offset offset_of) {
  const hn::Rebind<hwy::float16_t, floats> halves;
  const hn::Rebind<std::uint16_t, floats> words;
  const vector largest = hn::Set(tag, 65504.0F);
  for (std::size_t i = 0; i < size; i += lanes) {
    const vector bounded = hn::Clamp(hn::LoadU(tag, head + i), hn::Neg(largest), largest);
    std::uint16_t bits[lanes];
    hn::StoreU(hn::BitCast(words, hn::DemoteTo(halves, bounded)), words, bits);
    std::uint16_t* first = to + offset_of(i);
    const std::size_t count = std::min(lanes, size - i);
    if (Step == 1 && count == lanes)
      std::memcpy(first, bits, sizeof bits);
    else
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < count; ++lane)
        first[lane * Step] = bits[lane];
  }
}

#if TROUPE_AVX512
/// Sixteen values as bf16, two to a word. They too are kept finite, since attention multiplies
/// the stale half of a pair by a weight of zero.
HWY_INLINE void round_finite(const float* values, void* to) {
  const vector largest = hn::Set(tag, 0x1p127F);
  const vector bounded = hn::Clamp(hn::LoadU(tag, values), hn::Neg(largest), largest);
  const vector pairs = round_to_pairs(bounded, bounded);
  std::memcpy(to, &pairs.raw, lanes * sizeof(std::uint16_t));
}

void store_pairs(const float* key, const float* value, const paged_cache& cache,
                 std::uint16_t* page, std::size_t slot) {
  const std::size_t size = cache.shape.head_size;
  std::uint16_t* values = page + cache.values_offset() + slot / 2 * 2 * lanes + slot % 2;
  for (std::size_t i = 0; i < size; i += lanes) {
    std::uint16_t bits[lanes];
    const std::size_t count = std::min(lanes, size - i);
    round_finite(key + i, bits);
    for (std::size_t lane = 0; lane < count; lane += 2)
      std::memcpy(page + (i + lane) * page_tokens + 2 * slot, bits + lane, 2 * sizeof *bits);
    round_finite(value + i, bits);
    for (std::size_t lane = 0; lane < count; ++lane)
      values[i * page_tokens + 2 * lane] = bits[lane];
  }
}
#endif

} // namespace

void normalise_row(const float* in, const float* scale, float epsilon, std::size_t size,
                   float* out) {
  // Two sums take turns, so that neither waits for its last addition.
  vector squares = hn::Zero(tag);
  vector others = hn::Zero(tag);
  for (std::size_t i = 0; i < size; i += lanes) {
    vector value = hn::LoadU(tag, in + i);
    if (i + lanes > size)
      value = hn::IfThenElseZero(hn::FirstN(tag, size - i), value);
    const vector sum = hn::MulAdd(value, value, others);
    others = squares;
    squares = sum;
  }
  squares = hn::Add(squares, others);
  const float mean = hn::GetLane(hn::SumOfLanes(tag, squares)) / static_cast<float>(size);
  const vector factor = hn::Set(tag, 1 / std::sqrt(mean + epsilon));
  for (std::size_t i = 0; i < size; i += lanes)
    store_within(hn::Mul(hn::Mul(hn::LoadU(tag, in + i), factor), hn::LoadU(tag, scale + i)),
                 out + i, size - i);
}

void rotate_and_store_row(const rotate_and_store& op, std::size_t row, page_id page,
                          std::size_t slot) {
  constexpr std::size_t block = paged_cache::value_block;
  const paged_cache& cache = held(op.cache);
  const std::size_t size = cache.shape.head_size;
  const std::size_t kv_heads = cache.shape.kv_heads;
  // A key is spread over many cache lines, which stores alone would ask for a few at a time.
  for (std::size_t index = 0; index < kv_heads; ++index)
    for (std::size_t i = 0; i < cache.values_offset(); i += cache_line / sizeof(std::uint16_t))
      __builtin_prefetch(cache.keys(page, op.layer, index) + i, 1);
  float* heads = held(op.qkv).row(row);
  for (std::size_t index = 0; index < op.query_heads + kv_heads; ++index) {
    float* head = heads + index * size;
    if (const parameter* scale = index < op.query_heads ? op.query_scale : op.key_scale)
      normalise_row(head, held(scale).values.data(), op.epsilon, size, head);
    rotate(head, held(op.angles).row(row), size / 2);
  }
  for (std::size_t index = 0; index < kv_heads; ++index) {
    const float* key = heads + (op.query_heads + index) * size;
    std::uint16_t* keys = cache.keys(page, op.layer, index);
#if TROUPE_AVX512
    if (cache.paired) {
      store_pairs(key, key + kv_heads * size, cache, keys, slot);
      continue;
    }
#endif
    store_halves<page_tokens>(key, size, keys + slot,
                              [](std::size_t i) { return i * page_tokens; });
    store_halves<1>(key + kv_heads * size, size, keys + cache.values_offset() + slot * block,
                    [](std::size_t i) { return i / block * block * page_tokens + i % block; });
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(normalise_row);
HWY_EXPORT(rotate_and_store_row);

void normalise_row(const float* in, const float* scale, float epsilon, std::size_t size,
                   float* out) {
  HWY_DYNAMIC_DISPATCH(normalise_row)(in, scale, epsilon, size, out);
}

void rotate_and_store_row(const rotate_and_store& op, std::size_t row, page_id page,
                          std::size_t slot) {
  HWY_DYNAMIC_DISPATCH(rotate_and_store_row)(op, row, page, slot);
}

} // namespace troupe::gpu::cpu
#endif
