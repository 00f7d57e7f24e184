#pragma once

#include "gpu/ceilings.hpp"

#include <cstddef>

namespace troupe::gpu::cpu {

/// Times reads of `bytes` of memory, and the fastest multiply-adds that products use for bf16
/// weights, in registers.
ceilings measure_ceilings(unsigned threads, std::size_t bytes);

} // namespace troupe::gpu::cpu
