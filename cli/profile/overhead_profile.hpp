#pragma once

#include "cli/profile/trial_node.hpp"
#include "simulator/simulated_engine.hpp"

#include <functional>

namespace troupe::cli {

/// Finds what a node adds to its steps. In rounds, it has `serve` run one request and then a crowd,
/// and compares their times with those of the same steps alone. Throws std::runtime_error if the
/// engine has no room for such requests.
node_overhead measure_overhead(const engine_limits& limits,
                               const std::function<served_load(const workload&)>& serve);

} // namespace troupe::cli
