// What the tiles of every type of weights share. Included once for each Highway target.
#if defined(TROUPE_GPU_CPU_PRODUCT_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_GPU_CPU_PRODUCT_TILES_INL
#undef TROUPE_GPU_CPU_PRODUCT_TILES_INL
#else
#define TROUPE_GPU_CPU_PRODUCT_TILES_INL
#endif

#include "gpu/cpu/product_tiles.hpp"
#include "gpu/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {

/// A panel's two vectors for one input.
template <tensor_type Type>
HWY_INLINE void load_weights(const std::byte* from, vector& first, vector& second) {
  if constexpr (Type == tensor_type::bf16) {
#if HWY_TARGET == HWY_SCALAR
    const hn::Rebind<hwy::bfloat16_t, floats> halves;
    first = hn::PromoteTo(tag, hn::Load(halves, reinterpret_cast<const hwy::bfloat16_t*>(from)));
    second =
        hn::PromoteTo(tag, hn::Load(halves, reinterpret_cast<const hwy::bfloat16_t*>(from) + 1));
#else
    const hn::Repartition<std::uint16_t, floats> halves;
    const auto both = hn::Load(halves, reinterpret_cast<const std::uint16_t*>(from));
    first = hn::BitCast(tag, hn::InterleaveLower(halves, hn::Zero(halves), both));
    second = hn::BitCast(tag, hn::InterleaveUpper(halves, hn::Zero(halves), both));
#endif
  } else if constexpr (Type == tensor_type::f16) {
    first = load_f16(reinterpret_cast<const std::uint16_t*>(from));
    second = load_f16(reinterpret_cast<const std::uint16_t*>(from) + lanes);
  } else {
    first = hn::Load(tag, reinterpret_cast<const float*>(from));
    second = hn::Load(tag, reinterpret_cast<const float*>(from) + lanes);
  }
}

/// Fetches for a stream that has got to `at`. Zen 3 does best with a short lead into the
/// first-level cache, and Zen 4 reads a sixth faster with a long one into the second.
HWY_INLINE void fetch_stream(const std::byte* at) {
#if TROUPE_AVX512
  __builtin_prefetch(at + 4096, 0, 2);
#else
  __builtin_prefetch(at + 512);
#endif
}

/// Brings weights that `read_ahead` has left in the second-level cache into the first. Zen 4 runs
/// a batch of 16 about 5% faster for it.
HWY_INLINE void fetch_reused([[maybe_unused]] const std::byte* at) {
#if TROUPE_AVX512
  __builtin_prefetch(at + 2048);
#endif
}

/// The room that a panel's results take in a row.
constexpr std::size_t floats_of_panel(product_result result) {
  if (result == product_result::rounded_gate)
    return lanes / 2;
  return result == product_result::gate ? lanes : 2 * lanes;
}

HWY_INLINE void store_gate(vector values, [[maybe_unused]] product_result result, float* out) {
#if TROUPE_AVX512
  if (result == product_result::rounded_gate) {
    const hn::Half<floats> half;
    return hn::Store(hn::LowerHalf(half, round_to_pairs(values, values)), half, out);
  }
#endif
  hn::Store(values, tag, out);
}

/// Asks for a tile's outputs, which another core may hold, while the sums are being made.
HWY_INLINE void fetch_outputs(const product& job, std::size_t row, std::size_t rows,
                              panel_group group) {
  const std::size_t width = floats_of_panel(job.result);
  for (std::size_t p = 0; p < group.count; ++p)
    for (std::size_t r = 0; r < rows; ++r)
      __builtin_prefetch(job.out->row(row + r) + group[p] * width, 1);
}

/// Delivers a tile's sums, which are in order of panel, then row.
HWY_NOINLINE inline void finish_tile(const product& job, std::size_t row, std::size_t rows,
                                     panel_group group, const vector (*sums)[2]) {
  const std::size_t stride = job.out->stride;
  const product_result result = job.result;
  const float* const bias = job.bias;
  for (std::size_t p = 0; p < group.count; ++p, sums += rows) {
    if (result == product_result::gate || result == product_result::rounded_gate) {
      float* out = job.out->row(row) + group[p] * floats_of_panel(result);
      const vector bound = hn::Set(tag, 80.0F);
      for (std::size_t r = 0; r < rows; ++r) {
        const vector decay = exponential(hn::Clamp(hn::Neg(sums[r][0]), hn::Neg(bound), bound));
        const vector gate = hn::Div(sums[r][0], hn::Add(decay, hn::Set(tag, 1.0F)));
        store_gate(hn::Mul(gate, sums[r][1]), result, out + r * stride);
      }
      continue;
    }
    const std::size_t column = group[p] * 2 * lanes;
    float* out = job.out->row(row) + column;
    for (std::size_t r = 0; r < rows; ++r, out += stride) {
      vector first = sums[r][0];
      vector second = sums[r][1];
      if (bias != nullptr) {
        first = hn::Add(first, hn::LoadU(tag, bias + column));
        second = hn::Add(second, hn::LoadU(tag, bias + column + lanes));
      }
      if (result == product_result::accumulate) {
        first = hn::Add(first, hn::Load(tag, out));
        second = hn::Add(second, hn::Load(tag, out + lanes));
      }
      hn::Store(first, tag, out);
      hn::Store(second, tag, out + lanes);
    }
  }
}

/// Lists the shapes of `Tiles::multiply<Rows, Panels, Streaming>` that fit in `Sums` registers.
template <class Tiles, std::size_t Sums, std::size_t Rows = 1>
constexpr tile_set list_tiles(tile_set set = {}) {
  constexpr std::size_t tallest = std::min(Sums / 2, tile_set::most_rows);
  constexpr std::size_t streams = std::min(Sums / 2 / Rows, memory_streams);
  constexpr std::size_t panels = Sums / 2 / tallest;
  if constexpr (streams > 1)
    set.streaming[Rows] = {Tiles::template multiply<Rows, streams, true>, streams};
  if constexpr (Rows >= tile_set::fewest_rows) {
    set.reusing[Rows] = {Tiles::template multiply<Rows, panels, false>, panels};
    set.lone[Rows] = {Tiles::template multiply<Rows, 1, false>, 1};
  }
  set.rows = Rows;
  set.inputs_at_once = Tiles::inputs_at_once;
  if constexpr (Rows < tallest)
    return list_tiles<Tiles, Sums, Rows + 1>(set);
  else
    return set;
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
