#pragma once

#include "gpu/cuda/kernels.hpp"

#include <cuda_runtime.h>

// The tests' cuda_runtime.h brings its own.
#ifdef __CUDACC__
#include "gpu/cuda/instructions.cuh"
#endif

#include <algorithm>
#include <cmath>

namespace troupe::gpu::cuda {

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned all_lanes = 0xFFFFFFFF;
inline constexpr unsigned max_threads = 1024;

template <class Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 grid, unsigned threads, cudaStream_t stream,
                   Arguments arguments, std::size_t shared_bytes = 0) {
  void* addresses[] = {&arguments};
  return cudaLaunchKernel(kernel, grid, dim3(threads), addresses, shared_bytes, stream);
}

/// Whole warps with `each` items to a thread, as far as `most` threads go.
inline unsigned threads_for(unsigned items, unsigned each, unsigned most) {
  return std::min(round_up(divide_up(items, each), warp_size), most);
}

/// Waits for the copies that this thread started.
__device__ __forceinline__ void finish_copies() {
  end_batch_of_copies();
  finish_batches_but<0>();
}

__device__ __forceinline__ float* row_of(const f32_rows& rows, std::size_t row) {
  return rows.data + row * rows.stride;
}

__device__ __forceinline__ bf16 to_bf16(float value) {
  return static_cast<bf16>(pack_bf16(value, 0));
}

__device__ __forceinline__ void store(const rows_view& rows, std::size_t row, unsigned column,
                                      float value) {
  if (rows.type == tensor_type::f32)
    static_cast<float*>(rows.data)[row * rows.stride + column] = value;
  else
    static_cast<bf16*>(rows.data)[row * rows.stride + column] = to_bf16(value);
}

/// silu(gate) * up
__device__ __forceinline__ float gated(float gate, float up) {
  return gate / (1 + expf(-gate)) * up;
}

/// `head` counts the key heads, then the value heads.
__device__ __forceinline__ bf16* head_in_page(const cache_layer& cache, std::size_t page,
                                              unsigned head) {
  return cache.data + (page * 2 * cache.kv_heads + head) * page_tokens * cache.head_stride;
}

struct add {
  template <class Number>
  __device__ Number operator()(Number left, Number right) const {
    return left + right;
  }
};

struct greater_of {
  template <class Number>
  __device__ Number operator()(Number left, Number right) const {
    return left > right ? left : right;
  }
};

/// Every lane gets the result of its group of `Lanes`.
template <unsigned Lanes = warp_size, class Number, class Combine>
__device__ __forceinline__ Number reduce_lanes(Number value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  return value;
}

/// Every thread gets the result. Zero must be neutral to `combine`.
template <class Number, class Combine>
__device__ __forceinline__ Number reduce_block(Number value, Combine combine) {
  __shared__ Number of_warp[max_threads / warp_size];
  const unsigned lane = threadIdx.x % warp_size;
  value = reduce_lanes(value, combine);
  if (lane == 0)
    of_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = lane < blockDim.x / warp_size ? of_warp[lane] : 0;
  __syncthreads(); // The next call writes the same array.
  return reduce_lanes(value, combine);
}

} // namespace troupe::gpu::cuda
