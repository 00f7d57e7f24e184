#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu::cpu {

/// Runs all of `operations` in one parallel region, with a barrier between each and the next.
std::unique_ptr<program> make_program(std::vector<operation> operations, const batch_limits& limits,
                                      int threads);

} // namespace troupe::gpu::cpu
