#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

// All that the kernels need beyond C++, barriers, shuffles and atomics. The tests have a host
// version of each.

namespace troupe::gpu::cuda {

/// Aligned to 16 bytes.
__device__ __forceinline__ void* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}

/// Hides how an address was made, or the compiler would work it out again in each turn of a loop.
template <class Value>
__device__ __forceinline__ const Value* computed_once(const Value* address) {
  asm("" : "+l"(address));
  return address;
}

/// Rounds both to the nearest bf16.
__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | unsigned{pair.y} << 16;
}

__device__ __forceinline__ float widen_f16(unsigned short bits) {
  return __half2float(__ushort_as_half(bits));
}

/// left - right, for both halves as bf16. Compute capability 8 has only the fused instruction.
__device__ __forceinline__ unsigned subtract_pairs(unsigned left, unsigned right) {
  constexpr unsigned minus_ones = 0xBF80BF80;
  unsigned result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(right), "r"(minus_ones), "r"(left));
  return result;
}

/// Both addresses are aligned to 16 bytes.
__device__ __forceinline__ void start_copy_of_16_bytes(void* shared, const void* global) {
  __pipeline_memcpy_async(shared, global, 16);
}

/// As `start_copy_of_16_bytes`, but reads only the first `bytes`, and writes zeros for the rest.
__device__ __forceinline__ void start_padded_copy(void* shared, const void* global,
                                                  unsigned bytes) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(address), "l"(global), "r"(bytes)
               : "memory");
}

/// Makes a batch of the copies that this thread started since its last one, even of none.
__device__ __forceinline__ void end_batch_of_copies() {
  __pipeline_commit();
}

/// Waits for all of this thread's batches but the latest `Pending`.
template <unsigned Pending>
__device__ __forceinline__ void finish_batches_but() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

/// Loads four 8 x 8 matrices of bf16. Lane 8m + r names row r of matrix m, 16 aligned bytes of
/// shared memory. Lane l gets in `pairs[m]` row l / 4, columns 2 (l % 4) and the next, of that
/// matrix or of its transpose.
template <bool Transposed>
__device__ __forceinline__ void load_matrices(unsigned (&pairs)[4], const void* row) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

/// sums (16 x 8) += a (16 x 16) · b (16 x 8), on the tensor cores. With g = lane / 4 and
/// t = 2 (lane % 4), a lane holds these pairs, each given by its first (row, column):
///   a:    (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8), running along the row;
///   b:    (t, g), (t + 8, g), running down the column;
///   sums: (g, t), (g + 8, t), running along the row.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                             unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

} // namespace troupe::gpu::cuda
