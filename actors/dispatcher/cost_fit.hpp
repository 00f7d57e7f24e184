#pragma once

#include "messages/step_cost.hpp"

#include <deque>
#include <optional>

namespace troupe {

/// Fits a `step_cost` to the latest batches by least squares. Shedding needs the slope at once,
/// which `step_cost::observe` learns only slowly.
class cost_fit {
public:
  static constexpr std::size_t window = 50;
  /// The first batches pay for lazy starts.
  static constexpr std::size_t ignored = 3;

  void observe(std::uint64_t size, duration time);

  /// The line is all 0 until it has learned something, so that nothing is shed on a guess.
  [[nodiscard]] const step_cost& line() const { return line_; }

  /// The mean time of the latest batches.
  [[nodiscard]] double mean_seconds() const { return mean_seconds_; }
  /// The largest share by which a few of the latest batches in a row took longer than the line
  /// says.
  [[nodiscard]] double overrun() const { return overrun_; }

private:
  struct sample {
    double size;
    double seconds;
  };

  /// Returns above 0 if the batch took far longer than the line says, and below 0 if far less.
  [[nodiscard]] int surprise(const sample& seen) const;
  void fit();

  std::size_t observed_ = 0;
  std::deque<sample> samples_;
  /// A surprising sample counts only if the next one bears it out.
  std::optional<sample> doubted_;
  step_cost line_{0, 0};
  double mean_seconds_ = 0;
  double overrun_ = 0;
};

} // namespace troupe
