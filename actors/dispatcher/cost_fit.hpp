#pragma once

#include "base/units.hpp"

#include <deque>
#include <optional>

namespace troupe {

/// Learns how long a batch takes, as `fixed + size * per_unit`, by least squares over the latest.
class cost_line {
public:
  static constexpr std::size_t window = 50;
  /// The first batches pay for lazy starts.
  static constexpr std::size_t ignored = 3;

  void observe(std::uint64_t size, duration time);

  /// Both are 0 until it has learned something, so that nothing is shed on a guess.
  [[nodiscard]] double fixed_seconds() const { return fixed_; }
  [[nodiscard]] double unit_seconds() const { return per_unit_; }
  /// For `size` in all, spread over that many batches.
  [[nodiscard]] double seconds_for(double size, double batches = 1) const {
    return batches * fixed_ + size * per_unit_;
  }
  /// Of the latest batches.
  [[nodiscard]] double mean_seconds() const { return mean_seconds_; }
  /// The largest share by which a few of the latest batches in a row took longer than the line
  /// says.
  [[nodiscard]] double overrun() const { return overrun_; }

private:
  struct sample {
    double size;
    double seconds;
  };

  /// Above 0 if it took far longer than the line says, and below 0 if far less.
  [[nodiscard]] int surprise(const sample& seen) const;
  void fit();

  std::size_t observed_ = 0;
  std::deque<sample> samples_;
  /// A surprising sample counts only if the next one bears it out.
  std::optional<sample> doubted_;
  double fixed_ = 0;
  double per_unit_ = 0;
  double mean_seconds_ = 0;
  double overrun_ = 0;
};

} // namespace troupe
