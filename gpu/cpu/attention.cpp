#include "gpu/cpu/kernels.hpp"

#include <array>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using floats = hn::CappedTag<float, page_tokens / 2>;
using vector = hn::Vec<floats>;
constexpr floats tag;
constexpr std::size_t lanes = hn::MaxLanes(tag);
constexpr std::size_t value_block = paged_cache::value_block;
static_assert(value_block == page_tokens, "keys and values are read by one loop");

/// Queries of one sequence that share a key head, in order of position.
struct query_tile {
  const paged_cache* cache;
  std::span<const page_id> pages;
  std::size_t layer;
  std::size_t kv_head;
  std::array<const float*, attention_tile> queries;
  std::array<float*, attention_tile> outputs;
  /// Query i sees the positions [begins[i], ends[i]).
  std::array<std::size_t, attention_tile> begins;
  std::array<std::size_t, attention_tile> ends;

  [[nodiscard]] const std::uint16_t* keys(std::size_t page) const {
    return cache->keys(pages[page], layer, kv_head);
  }
};

/// sums[q] += factors[q][offset + i] * lines[i], for `count` lines of 16 values.
template <std::size_t Queries>
HWY_INLINE void add_lines(const float* const* factors, std::size_t offset,
                          const std::uint16_t* lines, std::size_t count, const std::uint16_t* ahead,
                          vector (&sums)[Queries][2]) {
  const hn::Rebind<hwy::float16_t, floats> halves;
  const auto* line = reinterpret_cast<const hwy::float16_t*>(lines);
  for (std::size_t i = 0; i < count; ++i, line += page_tokens) {
    // Pages lie far apart, so the hardware cannot guess the next one.
    __builtin_prefetch(ahead + i * 2 * page_tokens, 0, 2);
    const vector first = hn::PromoteTo(tag, hn::Load(halves, line));
    const vector second = hn::PromoteTo(tag, hn::Load(halves, line + lanes));
#pragma GCC unroll 8
    for (std::size_t q = 0; q < Queries; ++q) {
      const vector factor = hn::Set(tag, factors[q][offset + i]);
      sums[q][0] = hn::MulAdd(factor, first, sums[q][0]);
      sums[q][1] = hn::MulAdd(factor, second, sums[q][1]);
    }
  }
}

/// Turns the scores in [begin, end) into weights, and the rest of [0, size) into zeros, which add
/// nothing. A lane takes the same positions however wide the tile is. Returns the weights' sum.
float weigh(float* scores, std::size_t begin, std::size_t end, std::size_t size, float scale) {
  constexpr float unseen = -std::numeric_limits<float>::infinity();
  std::fill(scores, scores + begin, unseen);
  std::fill(scores + end, scores + size, unseen);
  vector highest = hn::Set(tag, unseen);
  for (std::size_t i = 0; i < size; i += lanes)
    highest = hn::Max(highest, hn::Load(tag, scores + i));
  highest = hn::MaxOfLanes(tag, highest);
  vector total = hn::Zero(tag);
  for (std::size_t i = 0; i < size; i += lanes) {
    const vector gap = hn::Mul(hn::Sub(hn::Load(tag, scores + i), highest), hn::Set(tag, scale));
    // Smaller weights would make subnormal products, which some CPUs take slowly.
    const vector weight = hn::IfThenZeroElse(hn::Lt(gap, hn::Set(tag, -60.0F)), hn::Exp(tag, gap));
    hn::Store(weight, tag, scores + i);
    total = hn::Add(total, weight);
  }
  return hn::GetLane(hn::SumOfLanes(tag, total));
}

template <std::size_t Queries>
void attend_tile(const query_tile& tile, float* scratch) {
  const std::size_t head_size = tile.cache->shape.head_size;
  const std::size_t end = tile.ends[Queries - 1];
  const std::size_t first_page = tile.begins[0] / page_tokens;
  const std::size_t last_page = divide_up(end, page_tokens);
  const std::size_t origin = first_page * page_tokens;
  const std::size_t size = last_page * page_tokens - origin;
  float* scores[Queries];
  for (std::size_t q = 0; q < Queries; ++q)
    scores[q] = scratch + q * (size + page_tokens);

  for (std::size_t page = first_page; page < last_page; ++page) {
    const std::uint16_t* ahead = tile.keys(std::min(page + 1, last_page - 1));
    for (std::size_t slot = 0; slot < page_tokens; slot += 2 * lanes) {
      vector sums[Queries][2] = {};
      add_lines(tile.queries.data(), 0, tile.keys(page) + slot, head_size, ahead, sums);
#pragma GCC unroll 8
      for (std::size_t q = 0; q < Queries; ++q) {
        float* to = scores[q] + page * page_tokens - origin + slot;
        hn::Store(sums[q][0], tag, to);
        hn::Store(sums[q][1], tag, to + lanes);
      }
    }
  }

  float totals[Queries];
  const float scale = 1 / std::sqrt(static_cast<float>(head_size));
  for (std::size_t q = 0; q < Queries; ++q)
    totals[q] = weigh(scores[q], tile.begins[q] - origin, tile.ends[q] - origin, size, scale);

  for (std::size_t dimension = 0; dimension < head_size; dimension += 2 * lanes) {
    const std::size_t offset = tile.cache->values_offset() +
                               dimension / value_block * value_block * page_tokens +
                               dimension % value_block;
    vector sums[Queries][2] = {};
    for (std::size_t page = first_page; page < last_page; ++page)
      add_lines(scores, page * page_tokens - origin, tile.keys(page) + offset,
                std::min<std::size_t>(page_tokens, end - page * page_tokens),
                tile.keys(std::min(page + 2, last_page - 1)) + offset, sums);
#pragma GCC unroll 8
    for (std::size_t q = 0; q < Queries; ++q) {
      float result[2 * lanes];
      hn::StoreU(hn::Div(sums[q][0], hn::Set(tag, totals[q])), tag, result);
      hn::StoreU(hn::Div(sums[q][1], hn::Set(tag, totals[q])), tag, result + lanes);
      std::copy_n(result, std::min(2 * lanes, head_size - dimension), tile.outputs[q] + dimension);
    }
  }
}

/// A sequence's queries for one key head are counted row by row; this takes `count` from `first`.
void attend_queries(const attend& op, const sequence_slice& sequence, std::size_t kv_head,
                    std::size_t first, std::size_t count, float* scratch) {
  const paged_cache& cache = held(op.cache);
  const std::size_t group = op.query_heads / cache.shape.kv_heads;
  query_tile tile{&cache, sequence.pages, op.layer, kv_head};
  for (std::size_t q = 0; q < count; ++q) {
    const std::size_t row = (first + q) / group;
    const std::size_t column = (kv_head * group + (first + q) % group) * cache.shape.head_size;
    tile.queries[q] = held(op.qkv).row(sequence.first_row + row) + column;
    tile.outputs[q] = held(op.out).row(sequence.first_row + row) + column;
    tile.ends[q] = sequence.position + row + 1;
    tile.begins[q] = op.window != 0 && tile.ends[q] > op.window ? tile.ends[q] - op.window : 0;
  }
  constexpr std::array<decltype(&attend_tile<1>), attention_tile> kernels{
      attend_tile<1>, attend_tile<2>, attend_tile<3>,
      attend_tile<4>, attend_tile<5>, attend_tile<6>};
  kernels[count - 1](tile, scratch);
}

} // namespace

void attend_tiles(const attend& op, const batch& input, std::atomic<std::size_t>& next_tile,
                  float* scratch, share part) {
  const std::size_t kv_heads = held(op.cache).shape.kv_heads;
  const std::size_t width = std::clamp<std::size_t>(
      std::size_t{input.rows} * op.query_heads / part.count, 1, attention_tile);
  std::size_t claimed = next_tile++;
  std::size_t passed = 0;
  for (const sequence_slice& sequence : input.sequences) {
    const std::size_t queries = sequence.rows * (op.query_heads / kv_heads);
    const std::size_t tiles = divide_up(queries, width);
    for (; claimed < passed + tiles * kv_heads; claimed = next_tile++) {
      const std::size_t tile = (claimed - passed) % tiles;
      const std::size_t first = queries * tile / tiles;
      attend_queries(op, sequence, (claimed - passed) / tiles, first,
                     queries * (tile + 1) / tiles - first, scratch);
    }
    passed += tiles * kv_heads;
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(attend_tiles);

void attend_tiles(const attend& op, const batch& input, std::atomic<std::size_t>& next_tile,
                  float* scratch, share part) {
  HWY_DYNAMIC_DISPATCH(attend_tiles)(op, input, next_tile, scratch, part);
}

} // namespace troupe::gpu::cpu
#endif
