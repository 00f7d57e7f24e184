#pragma once

#include "gpu/backend.hpp"
#include "gpu/cpu/thread_team.hpp"

namespace troupe::gpu::cpu {

/// Runs all of `operations` as phases of one run of `team`.
std::unique_ptr<program> make_program(std::vector<operation> operations, const batch_limits& limits,
                                      thread_team& team);

} // namespace troupe::gpu::cpu
