// Kernels that treat each row by itself. blockIdx.x is the row, sequence or page.

#include "gpu/cuda/kernel_support.cuh"

namespace troupe::gpu::cuda {
namespace {

/// A thread loads this many columns before it uses any, so that the loads overlap.
constexpr unsigned columns_per_thread = 4;
constexpr unsigned rotate_warps = 4;

template <class Arguments>
cudaError_t launch_over_columns(void (*kernel)(Arguments), cudaStream_t stream, unsigned rows,
                                const Arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, columns_per_thread, 256);
  const dim3 grid(rows, divide_up(arguments.columns, threads * columns_per_thread));
  return launch(kernel, grid, threads, stream, arguments);
}

/// Calls `use(column, fetch(column))` for this thread's share of a `launch_over_columns`.
template <class Fetch, class Use>
__device__ __forceinline__ void for_own_columns(unsigned columns, Fetch fetch, Use use) {
  const unsigned first = blockIdx.y * blockDim.x * columns_per_thread + threadIdx.x;
  decltype(fetch(0)) values[columns_per_thread] = {};
#pragma unroll
  for (unsigned i = 0; i < columns_per_thread; ++i)
    if (const unsigned column = first + i * blockDim.x; column < columns)
      values[i] = fetch(column);
#pragma unroll
  for (unsigned i = 0; i < columns_per_thread; ++i)
    if (const unsigned column = first + i * blockDim.x; column < columns)
      use(column, values[i]);
}

__device__ __forceinline__ float load(const rows_view& rows, std::size_t row, unsigned column) {
  const std::size_t index = row * rows.stride + column;
  if (rows.type == tensor_type::f32)
    return static_cast<const float*>(rows.data)[index];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(rows.data)[index];
  return rows.type == tensor_type::bf16 ? __uint_as_float(unsigned{bits} << 16) : widen_f16(bits);
}

__global__ void copy_kernel(copy_arguments job) {
  const std::size_t source = job.indices != nullptr ? job.indices[blockIdx.x] : blockIdx.x;
  for_own_columns(
      job.columns, [&](unsigned column) { return load(job.from, source, column); },
      [&](unsigned column, float value) { store(job.to, blockIdx.x, column, value); });
}

__global__ void bias_kernel(bias_arguments job) {
  float* sums = row_of(job.sums, blockIdx.x);
  for_own_columns(
      job.columns, [&](unsigned column) { return sums[column] + job.bias[column]; },
      [&](unsigned column, float value) { sums[column] = value; });
}

struct gate_and_up {
  float gate;
  float up;
};

__global__ void gate_kernel(gate_arguments job) {
  const float* sums = row_of(job.sums, blockIdx.x);
  for_own_columns(
      job.columns,
      [&](unsigned column) { return gate_and_up{sums[column], sums[job.columns + column]}; },
      [&](unsigned column, gate_and_up in) {
        store(job.out, blockIdx.x, column, gated(in.gate, in.up));
      });
}

__global__ void __launch_bounds__(max_threads) norm_kernel(norm_arguments job) {
  const float* in = row_of(job.in, blockIdx.x);
  float squares = 0;
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < job.columns; column += blockDim.x)
    squares += in[column] * in[column];
  const float mean = reduce_block(squares, add()) / static_cast<float>(job.columns);
  const float factor = 1 / sqrtf(mean + job.epsilon);
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < job.columns; column += blockDim.x)
    store(job.out, blockIdx.x, column, in[column] * factor * job.scale[column]);
}

__global__ void angle_kernel(angle_arguments job) {
  float* out = row_of(job.out, blockIdx.x);
  const auto position = static_cast<float>(job.places[blockIdx.x].position);
  for (unsigned i = threadIdx.x; i < job.frequency_count; i += blockDim.x) {
    const float angle = position * job.frequencies[i];
    out[i] = cosf(angle);
    out[job.frequency_count + i] = sinf(angle);
  }
}

/// A warp takes one query, key or value head, and a lane whole pairs.
__global__ void rotate_kernel(rotate_arguments job) {
  const unsigned lane = threadIdx.x % warp_size;
  const unsigned head = blockIdx.y * rotate_warps + threadIdx.x / warp_size;
  const row_place place = job.places[blockIdx.x];
  if (place.page == no_page || head >= job.query_heads + 2 * job.cache.kv_heads)
    return;
  const bool is_query = head < job.query_heads;
  const bool is_value = head >= job.query_heads + job.cache.kv_heads;
  const unsigned half = job.cache.head_size / 2;
  float* values = row_of(job.qkv, blockIdx.x) + std::size_t{head} * job.cache.head_size;
  const float* angles = row_of(job.angles, blockIdx.x);

  const float* scale = is_query ? job.query_scale : is_value ? nullptr : job.key_scale;
  float factor = 1;
  if (scale != nullptr) {
    float squares = 0;
    for (unsigned i = lane; i < half; i += warp_size)
      squares += values[i] * values[i] + values[half + i] * values[half + i];
    const float mean = reduce_lanes(squares, add()) / static_cast<float>(job.cache.head_size);
    factor = 1 / sqrtf(mean + job.epsilon);
  }

  for (unsigned i = lane; i < half; i += warp_size) {
    float first = values[i];
    float second = values[half + i];
    if (scale != nullptr) {
      first *= factor * scale[i];
      second *= factor * scale[half + i];
    }
    if (!is_value) {
      const float turned = first * angles[i] - second * angles[half + i];
      second = second * angles[i] + first * angles[half + i];
      first = turned;
    }
    if (is_query) {
      values[i] = first;
      values[half + i] = second;
    } else {
      bf16* slot = head_in_page(job.cache, place.page, head - job.query_heads) +
                   std::size_t{place.position % page_tokens} * job.cache.head_stride;
      slot[i] = to_bf16(first);
      slot[half + i] = to_bf16(second);
    }
  }
}

__global__ void position_kernel(position_arguments job) {
  const float* added = row_of(job.table, job.places[blockIdx.x].position);
  float* out = row_of(job.out, blockIdx.x);
  for_own_columns(
      job.columns, [&](unsigned column) { return out[column] + added[column]; },
      [&](unsigned column, float value) { out[column] = value; });
}

/// A thread reads and writes only its own columns.
__global__ void __launch_bounds__(max_threads) layer_norm_kernel(layer_norm_arguments job) {
  float* values = row_of(job.values, blockIdx.x);
  float sum = 0;
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < job.columns; column += blockDim.x)
    sum += values[column];
  const float mean = reduce_block(sum, add()) / static_cast<float>(job.columns);
  float squares = 0;
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < job.columns; column += blockDim.x)
    squares += (values[column] - mean) * (values[column] - mean);
  const float variance = reduce_block(squares, add()) / static_cast<float>(job.columns);
  const float factor = 1 / sqrtf(variance + job.epsilon);
#pragma unroll 4
  for (unsigned column = threadIdx.x; column < job.columns; column += blockDim.x)
    values[column] = (values[column] - mean) * factor * job.scale[column] + job.bias[column];
}

__global__ void gelu_kernel(gelu_arguments job) {
  float* values = row_of(job.values, blockIdx.x);
  for_own_columns(
      job.columns, [&](unsigned column) { return values[column]; },
      [&](unsigned column, float value) {
        values[column] = value * (1 + erff(value * 0.70710678F)) / 2;
      });
}

__global__ void pool_kernel(pool_arguments job) {
  const row_span sequence = job.sequences[blockIdx.x];
  const unsigned rows = job.first_only ? 1 : sequence.rows;
  for_own_columns(
      job.columns,
      [&](unsigned column) {
        float sum = 0;
#pragma unroll 4
        for (unsigned row = 0; row < rows; ++row)
          sum += row_of(job.in, sequence.first_row + row)[column];
        return sum;
      },
      [&](unsigned column, float sum) {
        row_of(job.out, blockIdx.x)[column] = sum / static_cast<float>(rows);
      });
}

/// The grid is pages by layers.
__global__ void page_copy_kernel(page_copy_arguments job) {
  const std::size_t words = job.bytes / sizeof(uint4);
  uint4* cached = static_cast<uint4*>(job.cache) +
                  (std::size_t{blockIdx.y} * job.cache_pages + job.pages[blockIdx.x]) * words;
  uint4* packed =
      static_cast<uint4*>(job.packed) + (std::size_t{blockIdx.x} * job.layers + blockIdx.y) * words;
  const uint4* from = job.into_cache ? packed : cached;
  uint4* to = job.into_cache ? cached : packed;
  for (std::size_t word = threadIdx.x; word < words; word += blockDim.x)
    to[word] = from[word];
}

} // namespace

cudaError_t queue_copy(cudaStream_t stream, unsigned rows, const copy_arguments& arguments) {
  return launch_over_columns(copy_kernel, stream, rows, arguments);
}

cudaError_t queue_bias(cudaStream_t stream, unsigned rows, const bias_arguments& arguments) {
  return launch_over_columns(bias_kernel, stream, rows, arguments);
}

cudaError_t queue_gate(cudaStream_t stream, unsigned rows, const gate_arguments& arguments) {
  return launch_over_columns(gate_kernel, stream, rows, arguments);
}

cudaError_t queue_norm(cudaStream_t stream, unsigned rows, const norm_arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, columns_per_thread, max_threads);
  return launch(norm_kernel, dim3(rows), threads, stream, arguments);
}

cudaError_t queue_angles(cudaStream_t stream, unsigned rows, const angle_arguments& arguments) {
  const unsigned threads = threads_for(arguments.frequency_count, 1, max_head_size / 2);
  return launch(angle_kernel, dim3(rows), threads, stream, arguments);
}

cudaError_t queue_rotate(cudaStream_t stream, unsigned rows, const rotate_arguments& arguments) {
  const unsigned heads = arguments.query_heads + 2 * arguments.cache.kv_heads;
  return launch(rotate_kernel, dim3(rows, divide_up(heads, rotate_warps)), rotate_warps * warp_size,
                stream, arguments);
}

cudaError_t queue_positions(cudaStream_t stream, unsigned rows,
                            const position_arguments& arguments) {
  return launch_over_columns(position_kernel, stream, rows, arguments);
}

cudaError_t queue_layer_norm(cudaStream_t stream, unsigned rows,
                             const layer_norm_arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, columns_per_thread, max_threads);
  return launch(layer_norm_kernel, dim3(rows), threads, stream, arguments);
}

cudaError_t queue_gelu(cudaStream_t stream, unsigned rows, const gelu_arguments& arguments) {
  return launch_over_columns(gelu_kernel, stream, rows, arguments);
}

cudaError_t queue_pool(cudaStream_t stream, unsigned sequences, const pool_arguments& arguments) {
  return launch_over_columns(pool_kernel, stream, sequences, arguments);
}

cudaError_t queue_page_copy(cudaStream_t stream, unsigned pages,
                            const page_copy_arguments& arguments) {
  const auto words = static_cast<unsigned>(arguments.bytes / sizeof(uint4));
  return launch(page_copy_kernel, dim3(pages, arguments.layers), threads_for(words, 4, 256), stream,
                arguments);
}

} // namespace troupe::gpu::cuda
