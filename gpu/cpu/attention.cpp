#include "gpu/cpu/attention_plan.hpp"

#include <cmath>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

/// Keys and values are both read as lines of this many f16.
constexpr std::size_t line = paged_cache::value_block;
static_assert(line == page_tokens);
/// The vectors of a line that one pass takes.
constexpr std::size_t width = std::min(line / lanes, sum_registers / attention_tile);
constexpr float unseen = -std::numeric_limits<float>::infinity();

template <std::size_t Count, std::size_t Queries>
HWY_INLINE void add_some_lines(const float* (&factors)[Queries], const std::uint16_t*& lines,
                               vector (&sums)[Queries][width]) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Count; ++i) {
    vector values[width];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < width; ++v)
      values[v] = load_f16(lines + i * line + v * lanes);
#pragma GCC unroll 8
    for (std::size_t q = 0; q < Queries; ++q) {
      const vector factor = hn::Set(tag, factors[q][i]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < width; ++v)
        add_product(factor, values[v], sums[q][v]);
    }
  }
  advance_each(factors, Count);
  lines += Count * line;
}

/// sums[q] += factors[q][i] * lines[i] for i < count, and moves the factors on.
template <std::size_t Queries>
HWY_INLINE void add_lines(const float* (&factors)[Queries], const std::uint16_t* lines,
                          std::size_t count, page_fetcher& ahead, vector (&sums)[Queries][width]) {
  for (; count >= unrolled_steps; count -= unrolled_steps) {
    ahead.proceed();
    add_some_lines<unrolled_steps>(factors, lines, sums);
  }
  for (; count > 0; --count)
    add_some_lines<1>(factors, lines, sums);
}

template <std::size_t Queries>
HWY_INLINE void clear(vector (&sums)[Queries][width]) {
#pragma GCC unroll 24
  for (std::size_t i = 0; i < Queries * width; ++i)
    sums[i / width][i % width] = hn::Zero(tag);
}

template <std::size_t Queries>
HWY_INLINE void store(const vector (&sums)[Queries][width], float* to, std::size_t stride) {
#pragma GCC unroll 24
  for (std::size_t i = 0; i < Queries * width; ++i)
    hn::Store(sums[i / width][i % width], tag, to + i / width * stride + i % width * lanes);
}

/// Smaller weights would make subnormal products, which some CPUs take slowly.
HWY_INLINE vector weight_of(vector gap, float scale) {
  const vector exponent = hn::Mul(gap, hn::Set(tag, scale));
  return hn::IfThenZeroElse(hn::Lt(exponent, hn::Set(tag, -60.0F)), exponential(exponent));
}

/// Turns the scores in [begin, end) into weights, and the rest of [0, size) into zeros, which add
/// nothing. A lane takes the same positions whatever the tile. Leaves the highest score and the
/// weights' sum in `summary`.
HWY_NOINLINE void weigh(float* scores, std::size_t begin, std::size_t end, std::size_t size,
                        float scale, float* summary) {
  if (begin >= end) {
    std::fill_n(scores, size, 0.0F);
    return;
  }
  std::fill(scores, scores + begin, unseen);
  std::fill(scores + end, scores + size, unseen);
  vector highest = hn::Set(tag, unseen);
  for (std::size_t i = 0; i < size; i += width * lanes) {
    vector of_pass = hn::Load(tag, scores + i);
#pragma GCC unroll 4
    for (std::size_t v = 1; v < width; ++v)
      of_pass = hn::Max(of_pass, hn::Load(tag, scores + i + v * lanes));
    highest = hn::Max(highest, of_pass);
  }
  highest = hn::MaxOfLanes(tag, highest);
  vector total = hn::Zero(tag);
#pragma GCC unroll 2
  for (std::size_t i = 0; i < size; i += lanes) {
    const vector weight = weight_of(hn::Sub(hn::Load(tag, scores + i), highest), scale);
    hn::Store(weight, tag, scores + i);
    total = hn::Add(total, weight);
  }
  summary[0] = hn::GetLane(highest);
  summary[1] = hn::GetLane(hn::SumOfLanes(tag, total));
}

template <std::size_t Queries>
void attend_block(const query_tile& tile, const block_pages& block, float* results,
                  page_fetcher& ahead) {
  constexpr std::size_t stride = attention_block + line;
  const std::size_t head_size = tile.head_size;
  const std::size_t result_floats = block_result_floats(head_size);
  const std::size_t size = block.count * page_tokens;
  alignas(cache_line) float scores[Queries * stride];
  const float* factors[Queries];
  vector sums[Queries][width];

  for (std::size_t slot = 0; slot < size; slot += width * lanes) {
#pragma GCC unroll 8
    for (std::size_t q = 0; q < Queries; ++q)
      factors[q] = tile.queries[q];
    clear(sums);
    add_lines(factors, block.keys[slot / line] + slot % line, head_size, ahead, sums);
    store(sums, scores + slot, stride);
  }

  const auto inside = [&](std::size_t position) {
    return std::clamp(position, block.origin, block.origin + size) - block.origin;
  };
  for (std::size_t q = 0; q < Queries; ++q)
    weigh(scores + q * stride, inside(tile.begins[q]), inside(tile.ends[q]), size, tile.scale,
          results + (q + 1) * result_floats - line);

  const std::size_t filled = inside(tile.ends[Queries - 1]);
  for (std::size_t dimension = 0; dimension < head_size; dimension += width * lanes) {
    const std::size_t offset =
        (head_size + dimension / line * line) * page_tokens + dimension % line;
#pragma GCC unroll 8
    for (std::size_t q = 0; q < Queries; ++q)
      factors[q] = scores + q * stride;
    clear(sums);
    for (std::size_t page = 0; page < block.count; ++page)
      add_lines(factors, block.keys[page] + offset, std::min(line, filled - page * line), ahead,
                sums);
    store(sums, results + dimension, result_floats);
  }
}

/// Joins each query's blocks in order of position, whichever threads worked on them.
void join_blocks(const query_tile& tile, float* results) {
  const std::size_t result_floats = block_result_floats(tile.head_size);
  const std::size_t step = attention_tile * result_floats;
  const std::size_t summary = result_floats - line;
  for (std::size_t q = 0; q < tile.count; ++q) {
    float* first = results + tile.begins[q] / attention_block * step + q * result_floats;
    const float* end = results + divide_up(tile.ends[q], attention_block) * step;
    float highest = unseen;
    for (const float* block = first; block < end; block += step)
      highest = std::max(highest, block[summary]);
    float total = 0;
    for (float* block = first; block < end; block += step) {
      block[summary] = hn::GetLane(weight_of(hn::Set(tag, block[summary] - highest), tile.scale));
      total += block[summary] * block[summary + 1];
    }
    for (std::size_t i = 0; i < tile.head_size; i += lanes) {
      vector sum = hn::Zero(tag);
      for (const float* block = first; block < end; block += step)
        sum = hn::MulAdd(hn::Set(tag, block[summary]), hn::Load(tag, block + i), sum);
      store_within(hn::Mul(sum, hn::Set(tag, 1 / total)), tile.outputs[q] + i, tile.head_size - i);
    }
  }
}

} // namespace

void attend_tiles(const attend& op, const batch& input, attention_scratch& scratch, share part) {
  constexpr std::array<decltype(&attend_block<1>), attention_tile> kernels{
      attend_block<1>, attend_block<2>, attend_block<3>,
      attend_block<4>, attend_block<5>, attend_block<6>};
  attention_plan plan(op, input, part.count);
  bool fetched = false;
  while (const auto claimed = part.claim(plan.items())) {
    const attention_item item = plan.item(claimed->item);
    const query_tile tile = plan.tile_of(item);
    float* results = scratch.results.row(plan.shares_blocks() ? item.tile : part.index);
    block_pages block = plan.pages_of(item, item.first_block);
    if (!std::exchange(fetched, claimed->next.has_value()))
      page_fetcher(block).finish();
    for (std::size_t index = item.first_block; index < item.last_block; ++index) {
      block_pages upcoming;
      if (index + 1 < item.last_block) {
        upcoming = plan.pages_of(item, index + 1);
      } else if (claimed->next) {
        const attention_item next = plan.item(*claimed->next);
        upcoming = plan.pages_of(next, next.first_block);
      }
      page_fetcher ahead(upcoming);
      kernels[tile.count - 1](
          tile, block, results + index * attention_tile * block_result_floats(tile.head_size),
          ahead);
      ahead.finish();
      block = upcoming;
    }
    if (plan.shares_blocks()) {
      if (++scratch.blocks_done[item.tile] < item.parts)
        continue;
      scratch.blocks_done[item.tile] = 0;
    }
    join_blocks(tile, results);
  }
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(attend_tiles);

void attend_tiles(const attend& op, const batch& input, attention_scratch& scratch, share part) {
  HWY_DYNAMIC_DISPATCH(attend_tiles)(op, input, scratch, part);
}

} // namespace troupe::gpu::cpu
#endif
