#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu {

/// With `threads` 0, uses every CPU that the process may. Results do not depend on the number.
std::unique_ptr<backend> make_cpu_backend(unsigned threads);

} // namespace troupe::gpu
