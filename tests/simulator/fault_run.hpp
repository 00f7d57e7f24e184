#pragma once

#include <cstdint>
#include <string>

namespace troupe::test {

struct fault_plan;

/// What fault runs have been through.
struct fault_run_counts {
  /// Faults that met live work: of machines and single links, and of front doors.
  std::size_t faults = 0;
  std::size_t door_faults = 0;
  std::size_t requests = 0;
  std::size_t served = 0;
  /// The requests that came during a lasting cut, and were served before it healed.
  std::size_t served_despite_cut = 0;
  /// KV transfers that were completed, and stages of routes that answered.
  std::size_t transfers = 0;
  std::size_t stages = 0;
  /// The runs in which enough rows waited for a stage to hold its sender back.
  std::size_t full_windows = 0;

  fault_run_counts& operator+=(const fault_run_counts& more);
  bool operator==(const fault_run_counts&) const = default;
};

struct fault_run_result {
  /// The first promise that was broken; empty if none was.
  std::string violation;
  fault_run_counts counts;
  /// Of every token and ending, with its time.
  std::uint64_t digest = 0;

  bool operator==(const fault_run_result&) const = default;
};

/// Runs a plan, heals its cluster, and checks what happens on the way.
fault_run_result run_with_faults(const fault_plan& plan);
/// Draws the plan from `seed`.
fault_run_result run_with_faults(std::uint64_t seed);

} // namespace troupe::test
