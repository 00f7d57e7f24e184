#include "gpu/cpu/encoder_kernels.hpp"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/encoder_kernels.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

/// Attention gives each query a lane of a "line" of two vectors, so nothing is summed across lanes.
constexpr std::size_t line = 2 * lanes;
/// Keys, or dimensions of the values, that attention takes at once.
constexpr std::size_t tile = 4;

/// to[t] = the sum over i < count of factors[t][i * step] * lines[i], for `tile` lines of `to`.
HWY_INLINE void combine_lines(const std::array<const float*, tile>& factors, std::size_t step,
                              const float* lines, std::size_t count, float* to) {
  vector sums[tile][2];
#pragma GCC unroll 4
  for (auto& pair : sums)
    pair[0] = pair[1] = hn::Zero(tag);
#pragma GCC unroll 2
  for (std::size_t i = 0; i < count; ++i) {
    const vector first = hn::Load(tag, lines + i * line);
    const vector second = hn::Load(tag, lines + i * line + lanes);
#pragma GCC unroll 4
    for (std::size_t t = 0; t < tile; ++t) {
      const vector factor = hn::Set(tag, factors[t][i * step]);
      add_product(factor, first, sums[t][0]);
      add_product(factor, second, sums[t][1]);
    }
  }
#pragma GCC unroll 4
  for (std::size_t t = 0; t < tile; ++t) {
    hn::Store(sums[t][0], tag, to + t * line);
    hn::Store(sums[t][1], tag, to + t * line + lanes);
  }
}

/// `tile` of the `count` items that lie `step` apart, from `first` on. The last fills any gap.
HWY_INLINE std::array<const float*, tile> tile_of(const float* items, std::size_t step,
                                                  std::size_t first, std::size_t count) {
  std::array<const float*, tile> chosen{};
#pragma GCC unroll 4
  for (std::size_t t = 0; t < tile; ++t)
    chosen[t] = items + std::min(first + t, count - 1) * step;
  return chosen;
}

/// Turns one vector of each line of scores into weights, and returns their sums.
HWY_INLINE vector weigh_lines(float* scores, std::size_t count, float scale) {
  vector highest = hn::Load(tag, scores);
  for (std::size_t i = 1; i < count; ++i)
    highest = hn::Max(highest, hn::Load(tag, scores + i * line));
  vector total = hn::Zero(tag);
  for (std::size_t i = 0; i < count; ++i) {
    const vector gap =
        hn::Mul(hn::Sub(hn::Load(tag, scores + i * line), highest), hn::Set(tag, scale));
    // Smaller weights would make subnormal products, which some CPUs take slowly.
    const vector weight = exponential(hn::Max(gap, hn::Set(tag, -60.0F)));
    hn::Store(weight, tag, scores + i * line);
    total = hn::Add(total, weight);
  }
  return total;
}

/// Other threads wrote these rows, and they lie too far apart for the hardware to guess.
HWY_INLINE void fetch_head(const attend_within& op, std::size_t first_row, std::size_t rows,
                           std::size_t head) {
  const std::size_t width = held(op.out).columns;
  const std::size_t size = width / op.heads;
  for (std::size_t row = first_row; row < first_row + rows; ++row)
    for (std::size_t i = head * size; i < (head + 1) * size; i += 64 / sizeof(float)) {
      for (std::size_t part = 0; part < 3; ++part)
        __builtin_prefetch(held(op.qkv).row(row) + part * width + i, 0, 2);
      __builtin_prefetch(held(op.out).row(row) + i, 1, 2);
    }
}

/// One head of up to a line of a sequence's queries, from `first` on.
void attend_line(const attend_within& op, const sequence_slice& sequence, std::size_t head,
                 std::size_t first, float* scratch) {
  const host_buffer& qkv = held(op.qkv);
  const host_buffer& out = held(op.out);
  const std::size_t size = out.columns / op.heads;
  const std::size_t length = sequence.rows;
  const std::size_t queries = std::min(line, length - first);
  const float* start = qkv.row(sequence.first_row) + head * size;
  float* dimensions = scratch;
  float* scores = scratch + round_up(size, tile) * line;

  if (queries < line)
    std::fill_n(dimensions, size * line, 0.0F);
  for (std::size_t q = 0; q < queries; ++q) {
    const float* query = start + (first + q) * qkv.stride;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < size; ++i)
      dimensions[i * line + q] = query[i];
  }
  for (std::size_t key = 0; key < length; key += tile) {
    if (first == 0 && head + 1 < op.heads)
      fetch_head(op, sequence.first_row + key, std::min(tile, length - key), head + 1);
    combine_lines(tile_of(start + out.columns, qkv.stride, key, length), 1, dimensions, size,
                  scores + key * line);
  }

  HWY_ALIGN float shares[line] = {};
  for (std::size_t half = 0; half < queries; half += lanes) {
    const vector total =
        weigh_lines(scores + half, length, 1 / std::sqrt(static_cast<float>(size)));
    hn::Store(hn::Div(hn::Set(tag, 1.0F), total), tag, shares + half);
  }

  for (std::size_t i = 0; i < size; i += tile)
    combine_lines(tile_of(start + 2 * out.columns, 1, i, size), qkv.stride, scores, length,
                  dimensions + i * line);
  for (std::size_t q = 0; q < queries; ++q) {
    float* result = out.row(sequence.first_row + first + q) + head * size;
    const float factor = shares[q];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < size; ++i)
      result[i] = dimensions[i * line + q] * factor;
  }
}

/// The mean of a padded row's values less `centre`, or of their squares.
template <bool Squared>
HWY_INLINE float mean_around(const float* row, std::size_t size, float centre) {
  vector sums[2] = {hn::Zero(tag), hn::Zero(tag)};
  for (std::size_t i = 0; i < size; i += line)
#pragma GCC unroll 2
    for (std::size_t half = 0; half < 2; ++half) {
      const std::size_t at = i + half * lanes;
      vector gap = hn::Sub(hn::Load(tag, row + at), hn::Set(tag, centre));
      if (at + lanes > size)
        gap = hn::IfThenElseZero(hn::FirstN(tag, std::max(size, at) - at), gap);
      sums[half] = Squared ? hn::MulAdd(gap, gap, sums[half]) : hn::Add(gap, sums[half]);
    }
  return hn::GetLane(hn::SumOfLanes(tag, hn::Add(sums[0], sums[1]))) / static_cast<float>(size);
}

/// max(x, 0) - |x| erfc(|x| / sqrt 2) / 2, with erfc as 1 / p¹⁶, which is within 3e-7 (Abramowitz
/// and Stegun, 7.1.28) and needs no exponential.
HWY_INLINE vector gelu_of(vector x) {
  // Beyond this, the tail is nothing beside x, and on its way to being subnormal.
  const vector magnitude = hn::Min(hn::Abs(x), hn::Set(tag, 8.0F));
  const vector z = hn::Mul(magnitude, hn::Set(tag, 0.70710678F));
  vector p = hn::MulAdd(z, hn::Set(tag, 0.0000430638F), hn::Set(tag, 0.0002765672F));
  p = hn::MulAdd(z, p, hn::Set(tag, 0.0001520143F));
  p = hn::MulAdd(z, p, hn::Set(tag, 0.0092705272F));
  p = hn::MulAdd(z, p, hn::Set(tag, 0.0422820123F));
  p = hn::MulAdd(z, p, hn::Set(tag, 0.0705230784F));
  p = hn::MulAdd(z, p, hn::Set(tag, 1.0F));
  p = hn::Mul(p, p);
  p = hn::Mul(p, p);
  p = hn::Mul(p, p);
  return hn::NegMulAdd(hn::Div(magnitude, hn::Mul(p, p)), hn::Set(tag, 0.5F),
                       hn::Max(x, hn::Zero(tag)));
}

HWY_INLINE void add_row(const float* from, std::size_t size, float* to) {
  for (std::size_t i = 0; i < size; i += lanes)
    hn::Store(hn::Add(hn::Load(tag, to + i), hn::Load(tag, from + i)), tag, to + i);
}

} // namespace

void add_positions_share(const add_positions& op, const batch& input, share part) {
  const host_buffer& out = held(op.out);
  auto sequence = input.sequences.begin();
  for (std::size_t row = part.first(input.rows); row < part.last(input.rows); ++row) {
    while (row >= sequence->first_row + sequence->rows)
      ++sequence;
    add_row(held(op.table).row(row - sequence->first_row), out.columns, out.row(row));
  }
}

void layer_norm_share(const layer_norm& op, const batch& input, share part) {
  const std::size_t size = held(op.values).columns;
  const float* scale = held(op.scale).values.data();
  const float* bias = held(op.bias).values.data();
  for (std::size_t row = part.first(input.rows); row < part.last(input.rows); ++row) {
    float* values = held(op.values).row(row);
    const float mean = mean_around<false>(values, size, 0);
    const vector factor =
        hn::Set(tag, 1 / std::sqrt(mean_around<true>(values, size, mean) + op.epsilon));
    for (std::size_t i = 0; i < size; i += lanes) {
      const vector normal = hn::Mul(hn::Sub(hn::Load(tag, values + i), hn::Set(tag, mean)), factor);
      hn::Store(hn::MulAdd(normal, hn::LoadU(tag, scale + i), hn::LoadU(tag, bias + i)), tag,
                values + i);
    }
  }
}

void gelu_share(const gelu& op, const batch& input, share part) {
  const std::size_t size = held(op.values).columns;
  for (std::size_t row = part.first(input.rows); row < part.last(input.rows); ++row) {
    float* values = held(op.values).row(row);
    for (std::size_t i = 0; i < size; i += line) {
      const vector first = gelu_of(hn::Load(tag, values + i));
      const vector second = gelu_of(hn::Load(tag, values + i + lanes));
      hn::Store(first, tag, values + i);
      hn::Store(second, tag, values + i + lanes);
    }
  }
}

void pool_share(const pool& op, const batch& input, share part) {
  const host_buffer& in = held(op.in);
  const std::size_t count = input.sequences.size();
  for (std::size_t index = part.first(count); index < part.last(count); ++index) {
    const sequence_slice& sequence = input.sequences[index];
    const std::size_t rows = op.how == pooling::mean ? sequence.rows : 1;
    float* out = held(op.out).row(index);
    std::copy_n(in.row(sequence.first_row), round_up(in.columns, lanes), out);
    for (std::size_t row = 1; row < rows; ++row)
      add_row(in.row(sequence.first_row + row), in.columns, out);
    for (std::size_t i = 0; i < in.columns; i += lanes)
      hn::Store(hn::Div(hn::Load(tag, out + i), hn::Set(tag, static_cast<float>(rows))), tag,
                out + i);
  }
}

void attend_within_share(const attend_within& op, const batch& input, float* scratch, share part) {
  // A line of queries costs as much as its sequence is long. A share takes those that begin in it.
  std::size_t cost = 0;
  for (const sequence_slice& sequence : input.sequences)
    cost += op.heads * divide_up(sequence.rows, line) * sequence.rows;
  const std::size_t begin = part.first(cost);
  const std::size_t end = part.last(cost);
  std::size_t passed = 0;
  for (const sequence_slice& sequence : input.sequences)
    for (std::size_t head = 0; head < op.heads; ++head)
      for (std::size_t first = 0; first < sequence.rows; first += line, passed += sequence.rows)
        if (passed >= begin && passed < end)
          attend_line(op, sequence, head, first, scratch);
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(add_positions_share);
HWY_EXPORT(layer_norm_share);
HWY_EXPORT(gelu_share);
HWY_EXPORT(pool_share);
HWY_EXPORT(attend_within_share);

void add_positions_share(const add_positions& op, const batch& input, share part) {
  HWY_DYNAMIC_DISPATCH(add_positions_share)(op, input, part);
}

void layer_norm_share(const layer_norm& op, const batch& input, share part) {
  HWY_DYNAMIC_DISPATCH(layer_norm_share)(op, input, part);
}

void gelu_share(const gelu& op, const batch& input, share part) {
  HWY_DYNAMIC_DISPATCH(gelu_share)(op, input, part);
}

void pool_share(const pool& op, const batch& input, share part) {
  HWY_DYNAMIC_DISPATCH(pool_share)(op, input, part);
}

void attend_within_share(const attend_within& op, const batch& input, float* scratch, share part) {
  HWY_DYNAMIC_DISPATCH(attend_within_share)(op, input, scratch, part);
}

} // namespace troupe::gpu::cpu
#endif
