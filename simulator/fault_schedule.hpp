#pragma once

#include "simulator/simulated_cluster.hpp"

#include <map>
#include <random>

namespace troupe {

/// Inflicts a scenario's faults, each at its own time or at random ones.
class fault_schedule {
public:
  /// `described` must outlive it. Throws std::runtime_error for a fault that cannot happen.
  fault_schedule(const scenario& described, std::uint64_t seed);

  /// The time of the next fault, or `duration::max()` if none is left.
  [[nodiscard]] duration next_time() const;
  /// Runs the cluster up to `next_time`, and begins that fault.
  void inflict_next(simulated_cluster& cluster);
  /// Says that there is no work before `time`. Random faults that would have come and gone without
  /// a trace by then are left out.
  void idle_until(duration time);

private:
  duration draw_wait(const fault& recurring);

  std::mt19937_64 random_;
  std::multimap<duration, const fault*> due_;
};

} // namespace troupe
