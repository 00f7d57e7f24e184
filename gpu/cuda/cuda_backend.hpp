#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu::cuda {

std::unique_ptr<backend> make_backend(int index);

} // namespace troupe::gpu::cuda
