// Kernels that read int8 weights. Inputs and sums are as they are for bf16 weights.

#include "gpu/cuda/kernel_support.cuh"

namespace troupe::gpu::cuda {
namespace {

constexpr unsigned group = int8_group;
/// The weights that a thread loads at once.
constexpr unsigned run = 8;
constexpr unsigned product_warps = 8;
/// One instruction of the tensor cores takes so many outputs, and so many rows.
constexpr unsigned tile_outputs = 16;
constexpr unsigned tile_height = 8;
constexpr unsigned row_tiles = most_int8_rows / tile_height;

struct alignas(run) weight_run {
  unsigned words[run / 4];
};

__device__ __forceinline__ weight_run load_run(const int8_rows& rows, std::size_t row,
                                               unsigned column) {
  return *reinterpret_cast<const weight_run*>(rows.values + row * rows.groups * group + column);
}

__device__ __forceinline__ float load_scale(const int8_rows& rows, std::size_t row,
                                            unsigned index) {
  return __uint_as_float(unsigned{rows.scales[row * rows.groups + index]} << 16);
}

/// Through the low bits of a float, since conversion instructions are too few to keep up.
__device__ __forceinline__ float value_at(const weight_run& weights, unsigned index) {
  const unsigned byte = weights.words[index / 4] >> (index % 4 * 8) & 0xFF;
  return __uint_as_float(byte ^ 0x4B000080) - (8388608.0F + 128);
}

/// Two neighbours as bf16, which holds them exactly.
__device__ __forceinline__ unsigned pair_at(const weight_run& weights, unsigned index) {
  return __float_as_uint(value_at(weights, index)) >> 16 |
         __float_as_uint(value_at(weights, index + 1));
}

/// blockIdx.x is the row.
__global__ void widen_kernel(widen_arguments job) {
  const unsigned column = (blockIdx.y * blockDim.x + threadIdx.x) * run;
  if (column >= job.columns)
    return;
  const std::size_t source = job.indices != nullptr ? job.indices[blockIdx.x] : blockIdx.x;
  const weight_run weights = load_run(job.from, source, column);
  const float scale = load_scale(job.from, source, column / group);
  if (job.to.type == tensor_type::bf16) { // Such rows are padded to whole runs.
    const auto pair = [&](unsigned i) {
      return pack_bf16(value_at(weights, i) * scale, value_at(weights, i + 1) * scale);
    };
    *reinterpret_cast<uint4*>(static_cast<bf16*>(job.to.data) + blockIdx.x * job.to.stride +
                              column) = {pair(0), pair(2), pair(4), pair(6)};
    return;
  }
#pragma unroll
  for (unsigned i = 0; i < run; ++i)
    if (column + i < job.columns)
      store(job.to, blockIdx.x, column + i, value_at(weights, i) * scale);
}

/// A run of one row's inputs, with zeros past the rows and columns that exist.
__device__ __forceinline__ uint4 load_inputs(const int8_product_arguments& job, unsigned row,
                                             unsigned column) {
  if (row >= job.rows || column >= job.inputs)
    return {};
  const uint4 all = *reinterpret_cast<const uint4*>(static_cast<const bf16*>(job.in.data) +
                                                    row * job.in.stride + column);
  const unsigned left = job.inputs - column;
  const auto kept = [left](unsigned pair, unsigned i) {
    return i + 1 < left ? pair : i < left ? pair & 0xFFFF : 0;
  };
  return left >= run ? all : uint4{kept(all.x, 0), kept(all.y, 2), kept(all.z, 4), kept(all.w, 6)};
}

/// A block takes `tile_outputs` outputs, and its warps take the groups of inputs by turns. Four
/// lanes share a group. The order of its inputs does not matter to a sum, so each lane takes one
/// run of them, where `multiply_add` would name pairs.
__global__ void __launch_bounds__(product_warps* warp_size)
    int8_product_kernel(int8_product_arguments job) {
  __shared__ float of_warp[product_warps][most_int8_rows][tile_outputs];
  const unsigned warp = threadIdx.x / warp_size;
  const unsigned line = threadIdx.x % warp_size / 4;
  const unsigned member = threadIdx.x % 4;
  const unsigned first_output = blockIdx.x * tile_outputs;
  const unsigned upper = min(first_output + line, job.outputs - 1);
  const unsigned lower = min(first_output + line + tile_outputs / 2, job.outputs - 1);

  float totals[row_tiles][4] = {};
#pragma unroll 4
  for (unsigned index = warp; index < job.weights.groups; index += product_warps) {
    const unsigned column = index * group + member * run;
    const weight_run above = load_run(job.weights, upper, column);
    const weight_run below = load_run(job.weights, lower, column);
    const float scales[2] = {load_scale(job.weights, upper, index),
                             load_scale(job.weights, lower, index)};
    const unsigned front[4] = {pair_at(above, 0), pair_at(below, 0), pair_at(above, 2),
                               pair_at(below, 2)};
    const unsigned back[4] = {pair_at(above, 4), pair_at(below, 4), pair_at(above, 6),
                              pair_at(below, 6)};
#pragma unroll
    for (unsigned tile = 0; tile < row_tiles; ++tile)
      if (tile * tile_height < job.rows) {
        const uint4 inputs = load_inputs(job, tile * tile_height + line, column);
        float sums[4] = {};
        multiply_add(sums, front, inputs.x, inputs.y);
        multiply_add(sums, back, inputs.z, inputs.w);
#pragma unroll
        for (unsigned i = 0; i < 4; ++i)
          totals[tile][i] += sums[i] * scales[i / 2];
      }
  }

#pragma unroll
  for (unsigned tile = 0; tile < row_tiles; ++tile)
#pragma unroll
    for (unsigned i = 0; i < 4; ++i)
      of_warp[warp][tile * tile_height + 2 * member + i % 2][line + i / 2 * (tile_outputs / 2)] =
          totals[tile][i];
  __syncthreads();
  for (unsigned i = threadIdx.x; i < job.rows * tile_outputs; i += blockDim.x) {
    const unsigned row = i / tile_outputs;
    const unsigned output = i % tile_outputs;
    if (first_output + output >= job.outputs)
      continue;
    float* out = row_of(job.out, row) + first_output + output;
    float sum = job.accumulate ? *out : 0;
#pragma unroll
    for (const auto& part : of_warp)
      sum += part[row][output];
    *out = sum;
  }
}

} // namespace

cudaError_t queue_widen(cudaStream_t stream, unsigned rows, const widen_arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, run, 256);
  return launch(widen_kernel, dim3(rows, divide_up(arguments.columns, threads * run)), threads,
                stream, arguments);
}

cudaError_t queue_int8_product(cudaStream_t stream, const int8_product_arguments& arguments) {
  return launch(int8_product_kernel, dim3(divide_up(arguments.outputs, tile_outputs)),
                product_warps * warp_size, stream, arguments);
}

} // namespace troupe::gpu::cuda
