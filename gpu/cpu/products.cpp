#include "gpu/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using floats = hn::CappedTag<float, row_padding / 2>;
using vector = hn::Vec<floats>;
constexpr floats tag;
constexpr std::size_t lanes = hn::MaxLanes(tag);
constexpr std::size_t cache_line = 64;

/// Twelve sums, two weights and one input fill AVX2's registers.
constexpr std::size_t tile_rows = 6;
/// Inputs that are multiplied by every panel in turn should stay in the second-level cache.
constexpr std::size_t block_bytes = 256 << 10;

template <element_type Type>
HWY_INLINE void load_weights(const std::byte* from, vector& first, vector& second) {
  if constexpr (Type == element_type::bf16) {
    const hn::RebindToUnsigned<floats> words;
    const auto both = hn::Load(words, reinterpret_cast<const std::uint32_t*>(from));
    first = hn::BitCast(tag, hn::ShiftLeft<16>(both));
    second = hn::BitCast(tag, hn::And(both, hn::Set(words, 0xFFFF0000U)));
  } else if constexpr (Type == element_type::f16) {
    const hn::Rebind<hwy::float16_t, floats> halves;
    const auto* values = reinterpret_cast<const hwy::float16_t*>(from);
    first = hn::PromoteTo(tag, hn::Load(halves, values));
    second = hn::PromoteTo(tag, hn::Load(halves, values + lanes));
  } else {
    first = hn::Load(tag, reinterpret_cast<const float*>(from));
    second = hn::Load(tag, reinterpret_cast<const float*>(from) + lanes);
  }
}

HWY_INLINE void finish(const product& job, std::size_t row, std::size_t panel, vector first,
                       vector second) {
  float* out = job.out->row(row);
  if (job.result == product_result::gate) {
    const vector decay = hn::Exp(tag, hn::Min(hn::Neg(first), hn::Set(tag, 80.0F)));
    const vector gate = hn::Div(first, hn::Add(decay, hn::Set(tag, 1.0F)));
    hn::Store(hn::Mul(gate, second), tag, out + panel * lanes);
    return;
  }
  const std::size_t column = panel * 2 * lanes;
  if (job.bias != nullptr) {
    first = hn::Add(first, hn::LoadU(tag, job.bias + column));
    second = hn::Add(second, hn::LoadU(tag, job.bias + column + lanes));
  }
  if (job.result == product_result::accumulate) {
    first = hn::Add(first, hn::Load(tag, out + column));
    second = hn::Add(second, hn::Load(tag, out + column + lanes));
  }
  hn::Store(first, tag, out + column);
  hn::Store(second, tag, out + column + lanes);
}

/// Multiplies `Rows` rows by `Panels` panels, and meanwhile fetches `ahead` at an even pace.
template <element_type Type, std::size_t Rows, std::size_t Panels>
HWY_NOINLINE void multiply_tile(const product& job, std::size_t row, std::size_t panel,
                                std::span<const std::byte> ahead) {
  constexpr std::size_t input_bytes = 2 * lanes * element_bytes(Type);
  constexpr std::size_t fetches = divide_up(Panels * input_bytes, cache_line);
  const std::size_t inputs = job.weights->inputs;
  const std::size_t panel_bytes = inputs * input_bytes;
  const std::size_t stride = job.in->stride;
  const std::size_t pace = std::min(cache_line, divide_up(ahead.size(), inputs * fetches));
  const float* in = job.in->row(row);
  const std::byte* weights = job.weights->panel(panel);
  const std::byte* fetch = ahead.data();

  vector sums[Rows * Panels][2];
#pragma GCC unroll 8
  for (auto& pair : sums)
    pair[0] = pair[1] = hn::Zero(tag);
#pragma GCC unroll 2
  for (const float* end = in + inputs; in != end; ++in, weights += input_bytes) {
#pragma GCC unroll 8
    for (std::size_t line = 0; line < fetches; ++line, fetch += pace)
      __builtin_prefetch(fetch, 0, 2);
#pragma GCC unroll 8
    for (std::size_t p = 0; p < Panels; ++p) {
      vector first;
      vector second;
      load_weights<Type>(weights + p * panel_bytes, first, second);
#pragma GCC unroll 8
      for (std::size_t r = 0; r < Rows; ++r) {
        const vector input = hn::Set(tag, in[r * stride]);
        auto& pair = sums[p * Rows + r];
        pair[0] = hn::MulAdd(input, first, pair[0]);
        pair[1] = hn::MulAdd(input, second, pair[1]);
      }
    }
  }

  // Leaving the registers here keeps one copy of `finish` in each tile.
  vector done[Rows * Panels][2];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Rows * Panels; ++i) {
    done[i][0] = sums[i][0];
    done[i][1] = sums[i][1];
  }
  for (std::size_t i = 0; i < Rows * Panels; ++i)
    finish(job, row + i % Rows, panel + i / Rows, done[i][0], done[i][1]);
}

/// Up to this many rows give too few independent sums, so they take two panels at once.
constexpr std::size_t narrow_rows = 3;

template <element_type Type>
void multiply_as(const product& job, std::size_t rows, share part) {
  using tile = decltype(&multiply_tile<Type, 1, 1>);
  constexpr tile one_panel[tile_rows] = {multiply_tile<Type, 1, 1>, multiply_tile<Type, 2, 1>,
                                         multiply_tile<Type, 3, 1>, multiply_tile<Type, 4, 1>,
                                         multiply_tile<Type, 5, 1>, multiply_tile<Type, 6, 1>};
  constexpr tile two_panels[narrow_rows] = {multiply_tile<Type, 1, 2>, multiply_tile<Type, 2, 2>,
                                            multiply_tile<Type, 3, 2>};
  const packed_matrix& weights = *job.weights;
  const std::size_t group = rows <= narrow_rows ? 2 : 1;
  const auto group_at = [&](const packed_matrix& matrix, std::size_t panel) {
    const std::size_t panels = std::min(group, part.last(matrix.panels) - panel);
    return std::span<const std::byte>(matrix.panel(panel), panels * matrix.panel_bytes());
  };
  const std::size_t first = part.first(weights.panels);
  const std::size_t last = part.last(weights.panels);
  const std::size_t tiles = divide_up(rows, tile_rows);
  const std::size_t tile_bytes = tile_rows * weights.inputs * sizeof(float);
  const std::size_t blocks = divide_up(tiles, std::max<std::size_t>(block_bytes / tile_bytes, 4));

  for (std::size_t block = 0; block < blocks; ++block) {
    const std::size_t first_tile = tiles * block / blocks;
    const std::size_t block_tiles = tiles * (block + 1) / blocks - first_tile;
    const packed_matrix& after =
        block + 1 == blocks && job.following != nullptr ? *job.following : weights;
    for (std::size_t panel = first; panel < last; panel += group) {
      const auto ahead = panel + group < last ? group_at(weights, panel + group)
                                              : group_at(after, part.first(after.panels));
      const std::size_t slice = ahead.size() / block_tiles;
      const tile* kernels = group == 2 && panel + 1 < last ? two_panels : one_panel;
      for (std::size_t i = 0; i < block_tiles; ++i) {
        const std::size_t row = rows * (first_tile + i) / tiles;
        const std::size_t height = rows * (first_tile + i + 1) / tiles - row;
        kernels[height - 1](job, row, panel, ahead.subspan(i * slice, slice));
      }
    }
  }
}

} // namespace

void multiply(const product& job, std::size_t rows, share part) {
  switch (job.weights->type) {
  case element_type::bf16:
    return multiply_as<element_type::bf16>(job, rows, part);
  case element_type::f16:
    return multiply_as<element_type::f16>(job, rows, part);
  case element_type::f32:
    return multiply_as<element_type::f32>(job, rows, part);
  }
}

const char* vector_target_name() {
  return hwy::TargetName(HWY_TARGET);
}

std::size_t vector_lanes() {
  return lanes;
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(multiply);
HWY_EXPORT(vector_target_name);
HWY_EXPORT(vector_lanes);

void multiply(const product& job, std::size_t rows, share part) {
  HWY_DYNAMIC_DISPATCH(multiply)(job, rows, part);
}

const char* vector_target_name() {
  return HWY_DYNAMIC_DISPATCH(vector_target_name)();
}

std::size_t vector_lanes() {
  return HWY_DYNAMIC_DISPATCH(vector_lanes)();
}

} // namespace troupe::gpu::cpu
#endif
