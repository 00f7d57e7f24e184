#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu::cuda {

class device;

/// Makes a program, and records its graphs too, so that no step has to.
std::unique_ptr<program> make_program(device& owner, std::vector<operation> operations,
                                      const batch_limits& limits);

} // namespace troupe::gpu::cuda
