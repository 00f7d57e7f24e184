#pragma once

#include "base/units.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace troupe {

/// Percentiles of any number of durations, to within 1%, in fixed memory.
class gap_histogram {
public:
  void add(duration gap) {
    const double nanoseconds = std::max(static_cast<double>(gap.count()), 1.0);
    bucket& near = buckets_[(std::bit_cast<std::uint64_t>(nanoseconds) - one) >> dropped_bits];
    ++near.count;
    near.longest = std::max(near.longest, gap);
    ++count_;
  }

  /// Returns the percentiles from 0 to 100 in order, or none if nothing was added.
  [[nodiscard]] std::vector<duration> percentiles() const {
    std::vector<duration> found;
    std::uint64_t seen = 0;
    for (const bucket& each : buckets_) {
      seen += each.count;
      while (each.count > 0 && found.size() * count_ <= seen * 100)
        found.push_back(each.longest);
    }
    return found;
  }

private:
  struct bucket {
    std::uint64_t count = 0;
    duration longest{};
  };

  /// A double's exponent and the first bits of its fraction number the buckets.
  static constexpr int fraction_bits = 7;
  static constexpr int dropped_bits = 52 - fraction_bits;
  static constexpr auto one = std::bit_cast<std::uint64_t>(1.0);

  std::vector<bucket> buckets_ = std::vector<bucket>(std::size_t{64} << fraction_bits);
  std::uint64_t count_ = 0;
};

} // namespace troupe
