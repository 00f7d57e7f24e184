#pragma once

#include "base/units.hpp"

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

namespace troupe {

/// Measures a link by how far apart chunks arrive that have queued behind each other on it. So the
/// figure depends neither on the link's delay nor on pauses of the sender.
class bandwidth_meter {
public:
  /// Notes a chunk that queued behind the last, and arrived `gap` after it.
  void add(std::uint64_t bytes, duration gap, instant now) {
    if (run_.bytes < burst.bytes && run_.time < burst.time) {
      run_ = {run_.bytes + bytes, run_.time + gap};
      return;
    }
    open_ = {open_.bytes + bytes, open_.time + gap};
    if (open_.bytes >= whole_sample.bytes || open_.time >= whole_sample.time)
      close_sample(now);
  }

  /// The link has stood idle before the next chunk.
  void pause() { run_ = {}; }

  /// The median of the latest samples.
  [[nodiscard]] std::optional<double> bytes_per_s() const { return median_; }
  [[nodiscard]] std::uint64_t samples_taken() const { return samples_taken_; }

private:
  struct stretch {
    std::uint64_t bytes;
    duration time;
  };

  struct sample {
    instant taken;
    double bytes_per_s = 0;
  };

  /// A shaper lets about this much through at once after a pause, which says nothing of its rate.
  static constexpr stretch burst{64 << 10, std::chrono::milliseconds(10)};
  static constexpr stretch whole_sample{1 << 20, std::chrono::milliseconds(50)};
  static constexpr std::size_t kept_samples = 5;
  /// These outlast their lifetime, so that one lost segment never sets the figure.
  static constexpr std::size_t fewest_samples = 3;
  static constexpr duration sample_lifetime = std::chrono::seconds(30);

  void close_sample(instant now) {
    const duration time = std::max<duration>(open_.time, std::chrono::microseconds(1));
    samples_.push_back({now, static_cast<double>(open_.bytes) / to_seconds(time)});
    open_ = {};
    ++samples_taken_;
    while (samples_.size() > kept_samples ||
           (samples_.size() > fewest_samples && samples_.front().taken + sample_lifetime < now))
      samples_.pop_front();
    std::vector<sample> sorted(samples_.begin(), samples_.end());
    std::ranges::sort(sorted, {}, &sample::bytes_per_s);
    median_ = sorted[sorted.size() / 2].bytes_per_s;
  }

  stretch run_{};
  stretch open_{};
  std::deque<sample> samples_;
  std::optional<double> median_;
  std::uint64_t samples_taken_ = 0;
};

} // namespace troupe
