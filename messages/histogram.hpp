#pragma once

#include "messages/inspect.hpp"

#include <array>
#include <span>

namespace troupe {

inline constexpr std::array<std::uint64_t, 10> batch_size_bounds{1,  2,  4,   8,   16,
                                                                 32, 64, 128, 256, 512};

/// The bounds of latency histograms, in microseconds.
inline constexpr std::array<std::uint64_t, 23> latency_bounds{
    1'000,     2'000,     3'500,     5'000,      7'500,      10'000,     15'000,     20'000,
    30'000,    50'000,    75'000,    100'000,    150'000,    250'000,    500'000,    750'000,
    1'000'000, 2'000'000, 5'000'000, 10'000'000, 20'000'000, 60'000'000, 120'000'000};

/// Counts the values up to each bound, and last those above all bounds.
struct histogram {
  /// The counts end with the last that is not 0.
  std::vector<std::uint64_t> counts;
  std::uint64_t sum = 0;

  void add(std::span<const std::uint64_t> bounds, std::uint64_t value) {
    std::size_t bucket = 0;
    while (bucket < bounds.size() && value > bounds[bucket])
      ++bucket;
    if (bucket >= counts.size())
      counts.resize(bucket + 1);
    ++counts[bucket];
    sum += value;
  }
  [[nodiscard]] std::uint64_t count(std::size_t bucket) const {
    return bucket < counts.size() ? counts[bucket] : 0;
  }
  bool operator==(const histogram&) const = default;
};
TROUPE_INSPECT(histogram, counts, sum)

} // namespace troupe
