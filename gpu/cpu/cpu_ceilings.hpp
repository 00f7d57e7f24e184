#pragma once

#include "gpu/ceilings.hpp"

#include <cstddef>

namespace troupe::gpu::cpu {

/// Times reads of `bytes` of memory, and f32 multiply-adds in registers.
ceilings measure_ceilings(unsigned threads, std::size_t bytes);

} // namespace troupe::gpu::cpu
