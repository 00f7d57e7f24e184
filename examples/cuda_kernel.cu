#include "cuda_kernel.hpp"

namespace {

__global__ void sigmoid(float* values, unsigned count) {
  if (const unsigned index = blockIdx.x * blockDim.x + threadIdx.x; index < count)
    values[index] = 1 / (1 + expf(-values[index]));
}

} // namespace

void launch_sigmoid(float* values, unsigned count, cudaStream_t stream) {
  constexpr unsigned threads = 256;
  sigmoid<<<(count + threads - 1) / threads, threads, 0, stream>>>(values, count);
}
