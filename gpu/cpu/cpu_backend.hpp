#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu {

/// How bf16 weights, and keys and values, are multiplied.
enum class cpu_products : bool {
  /// A CPU that is faster for it rounds both factors to bf16, as a GPU does.
  fastest,
  f32,
};

/// Makes the CPU's back end, whose results do not depend on `threads`; 0 takes every usable CPU.
std::unique_ptr<backend> make_cpu_backend(unsigned threads,
                                          cpu_products products = cpu_products::f32);

} // namespace troupe::gpu
