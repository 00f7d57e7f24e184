// Kernels that read weights in blocks. The tensor cores multiply the levels, which bf16 holds
// exactly, and scales and mins apply in f32 to the sums of each group. So no weight is rounded.

#include "gpu/cuda/unpacking.cuh"

#include <array>
#include <utility>

namespace troupe::gpu::cuda {
namespace {

/// A block's warps take a tile of weights each, and share the inputs.
constexpr unsigned product_warps = 4;
constexpr unsigned product_threads = product_warps * warp_size;
constexpr unsigned block_outputs = product_warps * tile_outputs;
/// One instruction of the tensor cores takes so many rows of inputs.
constexpr unsigned band_rows = 8;
constexpr unsigned chunk_bytes = 16;
constexpr unsigned most_splits = 16;

/// The blocks that a multiprocessor's registers are to hold. Its shared memory may hold fewer.
constexpr unsigned most_resident_blocks(unsigned block_rows) {
  return block_rows == few_product_rows ? 4 : 3;
}

/// The shared memory of a block is a ring of stages. Each holds one step: its inputs piece by
/// piece, and then each warp's weights and their factors.
template <unsigned Layout, unsigned Rows>
struct product_shape {
  static constexpr packed_layout layout = packed_layouts[Layout];
  static constexpr unsigned rows = Rows;
  static constexpr unsigned bands = Rows / band_rows;
  static constexpr unsigned most_resident = most_resident_blocks(Rows);
  static constexpr unsigned piece_row_bytes = piece_columns * sizeof(bf16);
  /// The spare row puts the pieces of a row into different banks.
  static constexpr unsigned piece_bytes = (Rows + 1) * piece_row_bytes;
  static constexpr unsigned input_bytes = step_pieces * piece_bytes;
  static constexpr unsigned warp_bytes = layout.step_bytes + layout.step_factor_bytes;
  static constexpr unsigned stage_bytes = input_bytes + product_warps * warp_bytes;
  /// A block gets 48 KiB without asking.
  static constexpr unsigned stages = std::min(48 * 1024 / stage_bytes, 6U);
  static_assert(stages >= 2);
};

/// Where this warp's weights lie in a stage.
template <class Shape>
__device__ __forceinline__ unsigned own_weights() {
  return Shape::input_bytes + threadIdx.x / warp_size * Shape::warp_bytes;
}

/// One thread's share of copying steps into stages. What no step changes is worked out once.
template <class Shape>
class step_copier {
public:
  __device__ step_copier(const packed_product_arguments& job, const expert_rows& rows,
                         unsigned tile)
      : has_tile_(tile * tile_outputs < job.outputs), rows_(rows.rows), columns_(job.inputs),
        input_stride_(static_cast<unsigned>(job.in.stride)) {
    constexpr packed_layout layout = Shape::layout;
    const unsigned stored = has_tile_ ? rows.expert * (job.outputs / tile_outputs) + tile : 0;
    steps_ = computed_once(steps_of(layout, job.weights, stored) + lane_offset());
    factors_ = computed_once(factors_of(layout, job.weights, stored) + lane_offset());
    inputs_ = computed_once(static_cast<const bf16*>(job.in.data) +
                            (rows.first_row + min(threadIdx.x / row_chunks, rows.rows - 1)) *
                                job.in.stride);
  }

  [[nodiscard]] __device__ bool has_tile() const { return has_tile_; }

  __device__ __forceinline__ void start(unsigned step, unsigned char* stage) const {
    constexpr packed_layout layout = Shape::layout;
    unsigned char* to = stage + own_weights<Shape>() + lane_offset();
    start_in_warp<layout.step_bytes>(to, steps_ + std::size_t{step} * layout.step_bytes);
    start_in_warp<layout.step_factor_bytes>(to + layout.step_bytes,
                                            factors_ + factor_offset(layout, step));
    start_inputs(step, stage);
  }

private:
  static constexpr unsigned chunk_columns = chunk_bytes / sizeof(bf16);
  static constexpr unsigned row_chunks = step_columns / chunk_columns;

  static __device__ unsigned lane_offset() { return threadIdx.x % warp_size * chunk_bytes; }

  template <unsigned Bytes>
  __device__ __forceinline__ void start_in_warp(unsigned char* to,
                                                const unsigned char* from) const {
#pragma unroll
    for (unsigned first = 0; first < Bytes; first += warp_size * chunk_bytes)
      if (has_tile_ && first + lane_offset() < Bytes)
        start_copy_of_16_bytes(to + first, from + first);
  }

  /// Columns past the last become zeros. Rows past the last may hold anything, since each row has
  /// sums of its own.
  __device__ __forceinline__ void start_inputs(unsigned step, unsigned char* stage) const {
    const unsigned row = threadIdx.x / row_chunks;
    const unsigned chunk = threadIdx.x % row_chunks;
    const unsigned column = min(step * step_columns + chunk * chunk_columns, columns_);
    const unsigned kept = min(columns_ - column, chunk_columns);
    const bf16* from = inputs_ + (kept != 0 ? column : 0);
    unsigned char* to = stage + (chunk / 2 * Shape::piece_bytes + row * Shape::piece_row_bytes +
                                 chunk % 2 * chunk_bytes);
#pragma unroll
    for (unsigned first = 0; first < Shape::rows; first += product_threads / row_chunks)
      if (first + row < rows_)
        start_padded_copy(to + first * Shape::piece_row_bytes,
                          from + std::size_t{first} * input_stride_, kept * sizeof(bf16));
  }

  bool has_tile_;
  unsigned rows_;
  unsigned columns_;
  unsigned input_stride_;
  const unsigned char* steps_;
  const unsigned char* factors_;
  const bf16* inputs_;
};

/// Adds one step to a lane's totals, which go by band, slot, and row 2 (lane % 4) or the next. The
/// order of a piece's columns does not matter to a sum, so a lane takes a quad of them where
/// `multiply_add` names two pairs.
template <class Shape>
__device__ __forceinline__ void multiply_step(const packed_rows& weights, unsigned rows,
                                              const unsigned char* stage,
                                              float (&totals)[Shape::bands][tile_slots][2]) {
  constexpr packed_layout layout = Shape::layout;
  constexpr unsigned group_pieces = layout.group / piece_columns;
  constexpr unsigned ones[4] = {0x3F803F80, 0x3F803F80, 0x3F803F80, 0x3F803F80};
  const unsigned lane = threadIdx.x % warp_size;
  const unsigned char* step = stage + own_weights<Shape>();
  unsigned words[2 * layout.code_bits];
#pragma unroll
  for (unsigned i = 0; i < 2 * layout.code_bits; ++i)
    words[i] = reinterpret_cast<const unsigned*>(step)[i * warp_size + lane];

#pragma unroll
  for (unsigned group = 0; group < step_columns / layout.group; ++group) {
    const group_scales scales =
        unpack_scales(layout, weights, step, step + layout.step_bytes, group, lane / 4);
    // An instruction takes two slots.
    unsigned levels[group_pieces][tile_slots / 2][4];
#pragma unroll
    for (unsigned piece = 0; piece < group_pieces; ++piece)
#pragma unroll
      for (unsigned slot = 0; slot < tile_slots; ++slot) {
        const bf16_quad quad =
            unpack_quad(layout, weights, slot * step_pieces + group * group_pieces + piece,
                        [&](unsigned i) { return words[i]; });
        levels[piece][slot / 2][slot % 2] = quad.front;
        levels[piece][slot / 2][slot % 2 + 2] = quad.back;
      }

#pragma unroll
    for (unsigned band = 0; band < Shape::bands; ++band) {
      // Only one exit, so that the instructions of several bands overlap.
      if (2 * band == Shape::bands && rows <= band * band_rows)
        break;
      float sums[tile_slots / 2][4] = {};
      float input_sums[4] = {};
#pragma unroll
      for (unsigned piece = 0; piece < group_pieces; ++piece) {
        const uint2 quad = reinterpret_cast<const uint2*>(
            stage + (group * group_pieces + piece) * Shape::piece_bytes)[band * warp_size + lane];
        multiply_add(sums[0], levels[piece][0], quad.x, quad.y);
        multiply_add(sums[1], levels[piece][1], quad.x, quad.y);
        if (layout.has_mins)
          multiply_add(input_sums, ones, quad.x, quad.y);
      }
#pragma unroll
      for (unsigned i = 0; i < 2 * tile_slots; ++i) {
        float& total = totals[band][i / 2][i % 2];
        total += scales.scale[i / 2] * sums[i / 4][i % 4];
        if (layout.has_mins)
          total -=
              (scales.min[i / 2] + level_excess(layout) * scales.scale[i / 2]) * input_sums[i % 2];
      }
    }
  }
}

/// Calls `use(total, place)` on each of a lane's totals that has a place in the output.
template <unsigned Bands, class Use>
__device__ __forceinline__ void for_totals(const packed_product_arguments& job,
                                           const expert_rows& rows, unsigned tile,
                                           float (&totals)[Bands][tile_slots][2], Use use) {
  const unsigned output = tile * tile_outputs + threadIdx.x % warp_size / 4;
  const unsigned first_row = threadIdx.x % 4 * 2;
  float* const first =
      row_of(job.out, rows.first_row + first_row) + blockIdx.z * job.split_stride + output;
#pragma unroll
  for (unsigned i = 0; i < 2 * Bands; ++i) {
    const unsigned row = i / 2 * band_rows + i % 2;
#pragma unroll
    for (unsigned slot = 0; slot < tile_slots; ++slot)
      if ((first_row + row < rows.rows) & (output + slot * tile_lines < job.outputs))
        use(totals[i / 2][slot][i % 2],
            (first + row * job.out.stride)[std::size_t{slot} * tile_lines]);
  }
}

/// The grid is rows by outputs by splits. Blocks that run together thus read the same weights.
template <class Shape>
__global__ void __launch_bounds__(product_threads, Shape::most_resident)
    product_kernel(packed_product_arguments job) {
  constexpr unsigned block_rows = Shape::rows;
  const unsigned first_row = blockIdx.x * block_rows;
  const expert_rows rows = job.experts != nullptr
                               ? job.experts[blockIdx.x]
                               : expert_rows{0, first_row, min(job.rows - first_row, block_rows)};
  if (rows.rows == 0)
    return;
  const unsigned tile = blockIdx.y * product_warps + threadIdx.x / warp_size;
  const step_copier<Shape> copier(job, rows, tile);
  const unsigned first_step = job.weights.tile_steps * blockIdx.z / job.splits;
  const unsigned end_step = job.weights.tile_steps * (blockIdx.z + 1) / job.splits;

  float totals[Shape::bands][tile_slots][2] = {};
  if (job.accumulate)
    for_totals(job, rows, tile, totals, [](float& total, float place) { total = place; });

  auto* stage = static_cast<unsigned char*>(dynamic_shared_memory());
  constexpr unsigned ahead = Shape::stages - 1;
  unsigned ring_place = 0;
  // Each turn starts to copy a step, and multiplies the one that it started `ahead` turns before.
#pragma unroll 1
  for (unsigned step = first_step; step < end_step + ahead; ++step) {
    const bool has_arrived = step >= first_step + ahead;
    if (has_arrived) {
      finish_batches_but<ahead - 1>();
      __syncthreads(); // Every warp is also through with the stage that is filled next.
    }
    if (step < end_step)
      copier.start(step, stage);
    end_batch_of_copies();
    ring_place = ring_place == ahead ? 0 : ring_place + 1;
    constexpr std::ptrdiff_t forward = Shape::stage_bytes;
    stage += ring_place == 0 ? -forward * ahead : forward;
    if (has_arrived && copier.has_tile())
      multiply_step<Shape>(job.weights, rows.rows, stage, totals);
  }
  for_totals(job, rows, tile, totals, [](float total, float& place) { place = total; });
}

struct product_variant {
  void (*kernel)(packed_product_arguments);
  unsigned shared_bytes;
};

template <unsigned Rows, unsigned... Layout>
product_variant variant_for(unsigned layout, std::integer_sequence<unsigned, Layout...>) {
  const product_variant all[] = {
      {product_kernel<product_shape<Layout, Rows>>,
       product_shape<Layout, Rows>::stages * product_shape<Layout, Rows>::stage_bytes}...};
  return all[layout];
}

product_variant variant_for(unsigned layout, unsigned block_rows) {
  constexpr std::make_integer_sequence<unsigned, std::size(packed_layouts)> layouts;
  return block_rows == few_product_rows ? variant_for<few_product_rows>(layout, layouts)
                                        : variant_for<many_product_rows>(layout, layouts);
}

/// Loads every split before it adds any, so that the loads overlap.
__device__ __forceinline__ float add_splits(const split_sum_arguments& job, unsigned column) {
  const float* first = row_of(job.sums, blockIdx.x) + column;
  float parts[most_splits];
#pragma unroll
  for (unsigned split = 0; split < most_splits; ++split)
    parts[split] = split < job.splits ? first[split * job.split_stride] : 0;
  float sum = 0;
#pragma unroll
  for (const float part : parts)
    sum += part;
  return sum;
}

/// blockIdx.x is the row.
__global__ void split_sum_kernel(split_sum_arguments job) {
  const unsigned column = blockIdx.y * blockDim.x + threadIdx.x;
  if (column >= job.columns)
    return;
  const float bias = job.bias != nullptr ? job.bias[column] : 0;
  const float before =
      job.accumulate ? static_cast<float*>(job.out.data)[blockIdx.x * job.out.stride + column] : 0;
  const float sum = add_splits(job, column);
  store(job.out, blockIdx.x, column,
        job.is_gated ? gated(sum, add_splits(job, job.columns + column)) : before + sum + bias);
}

struct lookup_job {
  packed_lookup_arguments arguments;
  packed_layout layout;
};

/// blockIdx.x is the row, and a thread takes a quad.
__global__ void lookup_kernel(lookup_job job) {
  const auto& [from, to, indices, columns] = job.arguments;
  const unsigned column = (blockIdx.y * blockDim.x + threadIdx.x) * 4;
  if (column >= columns)
    return;
  const auto source = static_cast<unsigned>(indices[blockIdx.x]);
  const unsigned tile = source / tile_outputs;
  const unsigned slot = source % tile_outputs / tile_lines;
  const unsigned line = source % tile_lines;
  const unsigned index = column / step_columns;
  const unsigned char* step =
      steps_of(job.layout, from, tile) + std::size_t{index} * job.layout.step_bytes;
  const unsigned* words = reinterpret_cast<const unsigned*>(step) + (4 * line + column / 4 % 4);
  const bf16_quad quad =
      unpack_quad(job.layout, from, slot * step_pieces + column % step_columns / piece_columns,
                  [&](std::size_t i) { return words[i * warp_size]; });
  const group_scales scales = unpack_scales(
      job.layout, from, step, factors_of(job.layout, from, tile) + factor_offset(job.layout, index),
      column % step_columns / job.layout.group, line);
  for (unsigned i = 0; i < 4 && column + i < columns; ++i) {
    const float level = __uint_as_float((i < 2 ? quad.front : quad.back) >> (i % 2 * 16) << 16) -
                        level_excess(job.layout);
    store(to, blockIdx.x, column + i, scales.scale[slot] * level - scales.min[slot]);
  }
}

} // namespace

unsigned product_splits(unsigned layout, unsigned rows, unsigned inputs, unsigned outputs,
                        const cudaDeviceProp& card) {
  const unsigned block_rows = product_block_rows(rows);
  const unsigned blocks = divide_up(rows, block_rows) * divide_up(outputs, block_outputs);
  const std::size_t shared_bytes =
      variant_for(layout, block_rows).shared_bytes + card.reservedSharedMemPerBlock;
  const unsigned resident =
      std::min(most_resident_blocks(block_rows),
               static_cast<unsigned>(card.sharedMemPerMultiprocessor / shared_bytes));
  const unsigned at_once = static_cast<unsigned>(card.multiProcessorCount) * resident;
  // A shorter split would spend more on its sums than on its weights.
  const unsigned least_columns = block_rows == few_product_rows ? 256 : 512;
  return std::clamp(std::min(at_once / blocks, inputs / least_columns), 1U, most_splits);
}

cudaError_t queue_packed_product(cudaStream_t stream, const packed_product_arguments& arguments) {
  const unsigned block_rows = product_block_rows(arguments.rows);
  const product_variant variant = variant_for(arguments.weights.layout, block_rows);
  const dim3 grid(arguments.experts != nullptr ? arguments.expert_entries
                                               : divide_up(arguments.rows, block_rows),
                  divide_up(arguments.outputs, block_outputs), arguments.splits);
  return launch(variant.kernel, grid, product_threads, stream, arguments, variant.shared_bytes);
}

cudaError_t queue_split_sum(cudaStream_t stream, unsigned rows,
                            const split_sum_arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, 1, 256);
  return launch(split_sum_kernel, dim3(rows, divide_up(arguments.columns, threads)), threads,
                stream, arguments);
}

cudaError_t queue_packed_lookup(cudaStream_t stream, unsigned rows,
                                const packed_lookup_arguments& arguments) {
  const unsigned threads = threads_for(arguments.columns, 4, 256);
  return launch(lookup_kernel, dim3(rows, divide_up(arguments.columns, threads * 4)), threads,
                stream, lookup_job{arguments, packed_layouts[arguments.from.layout]});
}

} // namespace troupe::gpu::cuda
