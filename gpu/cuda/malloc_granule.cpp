// The runtime has no call that tells this. The tests' stand-in for it has its own definition.

#include "gpu/cuda/device.hpp"

namespace troupe::gpu::cuda {

std::size_t malloc_granule() {
  return std::size_t{2} << 20;
}

} // namespace troupe::gpu::cuda
