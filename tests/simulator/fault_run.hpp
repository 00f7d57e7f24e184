#pragma once

#include <cstdint>
#include <string>

namespace troupe::test {

struct fault_run_result {
  /// The first promise that was broken; empty if none was.
  std::string violation;
  /// Those that met live work.
  std::size_t faults = 0;
  std::size_t requests = 0;
  std::size_t served = 0;
  /// KV transfers that were completed, and stages of routes that answered.
  std::size_t transfers = 0;
  std::size_t stages = 0;
  /// Of every token and ending, with its time.
  std::uint64_t digest = 0;

  bool operator==(const fault_run_result&) const = default;
};

/// Draws a cluster, its load and its faults from `seed`, runs them, heals, and checks the outcome.
fault_run_result run_with_faults(std::uint64_t seed);

} // namespace troupe::test
