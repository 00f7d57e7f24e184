#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu {

/// How bf16 weights, and keys and values, are multiplied.
enum class cpu_products : bool {
  /// A CPU that is faster for it rounds both factors to bf16, as a GPU does.
  fastest,
  f32,
};

/// With `threads` 0, uses every CPU that the process may. Results do not depend on the number.
std::unique_ptr<backend> make_cpu_backend(unsigned threads,
                                          cpu_products products = cpu_products::f32);

} // namespace troupe::gpu
