#pragma once

#include "gpu/cpu/kernels.hpp"

#include <array>

/// A product is cut into tiles: some rows of the input by a few panels of the weights.
/// products.cpp does the cutting.
namespace troupe::gpu::cpu {

struct row_range {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// The panels first, first + step, and so on. A tile with room for more repeats the first.
struct panel_group {
  std::size_t first = 0;
  std::size_t step = 1;
  std::size_t count = 0;

  [[nodiscard]] std::size_t operator[](std::size_t i) const {
    return i < count ? first + i * step : first;
  }
};

/// A core reads memory fastest as several runs side by side, each fetched a little ahead.
inline constexpr std::size_t memory_streams = 4;

/// Fetches the next weights into the cache while these are multiplied: a little of each half at
/// each call.
class read_ahead {
public:
  read_ahead() = default;
  read_ahead(std::span<const std::byte> bytes, std::size_t calls)
      : at_(bytes.data()), gap_(round_up(bytes.size() / 2, cache_line)), end_(at_ + gap_),
        pace_(round_up(divide_up(gap_, calls), cache_line)) {}

  [[gnu::always_inline]] void proceed() {
    if (at_ >= end_)
      return;
    const std::byte* const stop = at_ + pace_;
    do {
      __builtin_prefetch(at_, 0, 2);
      __builtin_prefetch(at_ + gap_, 0, 2);
      at_ += cache_line;
    } while (at_ < stop);
  }

private:
  const std::byte* at_ = nullptr;
  std::size_t gap_ = 0;
  const std::byte* end_ = nullptr;
  std::size_t pace_ = 0;
};

struct tile_kernel {
  void (*run)(const product& job, row_range rows, panel_group group, read_ahead& ahead) = nullptr;
  std::size_t panels = 0;
};

/// The kernels for one type of weights on one CPU. The arrays are indexed by rows, and the last
/// entry serves any taller tile.
struct tile_set {
  static constexpr std::size_t most_rows = 6;
  /// A batch that is cut up has no tile lower than this.
  static constexpr std::size_t fewest_rows = 3;

  /// The kernels for a batch so low that memory bounds it, and that leaves registers for several
  /// panels. Each panel is then a stream. They are null for other batches.
  std::array<tile_kernel, most_rows + 1> streaming;
  std::array<tile_kernel, most_rows + 1> reusing;
  /// The kernels for a panel that is left over.
  std::array<tile_kernel, most_rows + 1> lone;
  /// The height of the tallest tile.
  std::size_t rows = 0;
  /// The rows, and the steps or for blocks the inputs, between two calls of `read_ahead::proceed`.
  std::size_t rows_at_once = 0;
  std::size_t inputs_at_once = 0;
};

const tile_set& float_tiles(const panel_matrix& weights);
const tile_set& block_tiles(tensor_type type);

} // namespace troupe::gpu::cpu
