#pragma once

#include "cli/simulate/simulate_command.hpp"

#include <vector>

namespace troupe::cli {

struct plan_options {
  experiment_options experiment;
  /// The values of --target, each as in "ttft.p99=2s".
  std::vector<std::string> targets;
  /// --survive: how many nodes may be lost.
  std::uint32_t survive = 0;
};

/// Prints the cheapest cluster, and the highest rate that the scenario's own holds. Returns the
/// exit status: 1 if no cluster meets the targets. Throws std::runtime_error for bad flags or
/// files.
int run_plan(const plan_options& options);

} // namespace troupe::cli
