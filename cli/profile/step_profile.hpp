#pragma once

#include "simulator/simulated_engine.hpp"

#include <functional>

namespace troupe::cli {

/// Runs steps of many shapes on `device`, in rounds, and fits a table to their usual times. It
/// overwrites the engine's pages. `progress` is told of each round that ends, and how many there
/// are.
step_time_table measure_steps(engine& device,
                              const std::function<void(int done, int rounds)>& progress);

} // namespace troupe::cli
