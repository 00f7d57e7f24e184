#include "gpu/cpu/product_tiles.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gpu/cpu/block_tiles.cpp"
#include <hwy/foreach_target.h>

#include "gpu/cpu/block_unpacking-inl.hpp"
#include "gpu/cpu/product_tiles-inl.hpp"

// Products with weights in blocks. A few rows multiply a slice's levels as they are unpacked, and
// many rows share a slice that has been unpacked once. Either way each group is an exact integer
// sum, which the same operations then add to an output, so the two give the same bits.
HWY_BEFORE_NAMESPACE();
namespace troupe::gpu::cpu::HWY_NAMESPACE {
namespace {

/// The rows whose sums are in registers together.
constexpr std::size_t rows_at_once = sum_registers / 3;
/// The most rows that unpack for themselves. The targets for old CPUs are kept small instead.
constexpr std::size_t streaming_rows = TROUPE_DOT_INSTRUCTION ? 4 : 1;
/// The most rows that share an unpacked slice.
constexpr std::size_t tallest_tile = 64;

/// What the arithmetic needs to know of a format. Formats that agree on it share their code.
template <class Dot, unsigned Group, bool HasMins>
struct slice_products {
  static constexpr unsigned steps = Group / 4;

  /// Adds a slice's products to the totals of `Rows` rows. `Levels` unpacks the slice.
  template <std::size_t Rows, auto Levels>
  static HWY_INLINE void add(const std::byte* slice, const group_scales* scales, vector minus_zero,
                             const input_slice* in, vector (*totals)[2]) {
#pragma GCC unroll 2
    for (unsigned group = 0; group < slice_inputs / Group; ++group) {
      int_vector sums[Rows][2];
#pragma GCC unroll 8
      for (unsigned step = group * steps; step < (group + 1) * steps; ++step) {
        const int_vector weights[2] = {Levels(slice, step, 0), Levels(slice, step, 1)};
#pragma GCC unroll 8
        for (std::size_t r = 0; r < Rows; ++r) {
          std::int32_t four = 0;
          std::memcpy(&four, in[r].values + std::size_t{4} * step, sizeof four);
          const int_vector inputs = hn::Set(integers, four);
#pragma GCC unroll 2
          for (std::size_t half = 0; half < 2; ++half)
            if (step % steps == 0)
              sums[r][half] = Dot::first(weights[half], inputs);
            else
              Dot::add(weights[half], inputs, sums[r][half]);
        }
      }
#pragma GCC unroll 8
      for (std::size_t r = 0; r < Rows; ++r) {
        const vector input_scale = hn::Set(tag, in[r].scale);
        const vector input_sum =
            hn::Set(tag, Group == slice_inputs ? in[r].sum : in[r].half_sums[group]);
#pragma GCC unroll 2
        for (std::size_t half = 0; half < 2; ++half) {
          const vector sum = hn::ConvertTo(tag, Dot::total(sums[r][half]));
          const vector scale = scales[group].scale[half];
          vector& total = totals[r][half];
          if constexpr (HasMins)
            total = hn::MulAdd(sum, hn::Mul(scale, input_scale),
                               hn::NegMulAdd(scales[group].min[half], input_sum, total));
          else
            total = hn::MulAdd(hn::MulAdd(sum, input_scale, hn::Mul(input_sum, minus_zero)), scale,
                               total);
        }
      }
    }
  }

  /// As `add`, for any number of rows and a slice of unpacked levels.
  static HWY_NOINLINE void add_to_rows(const std::byte* levels, const group_scales* scales,
                                       float zero, const input_slice* in, vector (*totals)[2],
                                       std::size_t rows) {
    const vector minus_zero = hn::Set(tag, -zero);
    for (; rows >= rows_at_once; rows -= rows_at_once, in += rows_at_once, totals += rows_at_once) {
      // Left to itself, GCC would copy the levels to the stack, having no registers to keep them
      // in.
      asm("" : "+r"(levels), "+r"(scales));
      add<rows_at_once, load_levels>(levels, scales, minus_zero, in, totals);
    }
    add_rest<rows_at_once / 2>(levels, scales, minus_zero, in, totals, rows);
  }

private:
  static HWY_INLINE int_vector load_levels(const std::byte* levels, unsigned step,
                                           std::size_t half) {
    return load_words(levels, step, half);
  }

  template <std::size_t Rows>
  static HWY_INLINE void add_rest(const std::byte* levels, const group_scales* scales,
                                  vector minus_zero, const input_slice* in, vector (*totals)[2],
                                  std::size_t rows) {
    if ((rows & Rows) != 0)
      add<Rows, load_levels>(levels, scales, minus_zero, in, totals);
    if constexpr (Rows > 1)
      add_rest<Rows / 2>(levels, scales, minus_zero, in + (rows & Rows), totals + (rows & Rows),
                         rows);
  }
};

template <tensor_type Type, class Dot>
struct tiles {
  using unpacking = block_unpacking<Type>;
  static constexpr const block_layout& layout = unpacking::layout;
  static constexpr const tensor_format& format = layout.format;
  using products = slice_products<Dot, format.group, format.has_mins>;
  static constexpr std::size_t groups_in_slice = slice_inputs / format.group;

  template <std::size_t Rows>
  static void stream(const product& job, row_range, panel_group group, read_ahead&) {
    fetch_outputs(job, {0, Rows}, group);
    const vector minus_zero = hn::Set(tag, -unpacking::zero);
    vector totals[memory_streams * Rows][2];
    clear(totals, group.count * Rows);
    group_scales scales[memory_streams][format.groups()];
    const std::size_t apart = group.step * job.weights->panel_bytes;
    const std::byte* block = job.weights->panel(group.first);
    const input_slice* in = job.quantized;
    for (std::size_t left = job.weights->slices() / layout.slices; left > 0;
         --left, block += layout.bytes)
      for (std::size_t slice = 0; slice < layout.slices; ++slice, in += Rows)
        for (std::size_t p = 0; p < group.count; ++p) {
          const std::byte* own = block + p * apart;
          constexpr std::size_t pace = layout.bytes / layout.slices;
#pragma GCC unroll 16
          for (std::size_t line = 0; line < pace; line += cache_line)
            fetch_stream(own + slice * pace + line);
          if (slice == 0)
            unpacking::read_scales(own, scales[p]);
          const input_slice* inputs = in;
          asm("" : "+r"(inputs)); // The panels have no registers to share the inputs in.
          products::template add<Rows, unpacking::levels>(
              own + layout.codes + slice * layout.slice_bytes, &scales[p][slice * groups_in_slice],
              minus_zero, inputs, totals + p * Rows);
        }
    finish_tile(job, {0, Rows}, group, totals);
  }

  static void reuse(const product& job, row_range rows, panel_group group, read_ahead& ahead) {
    fetch_outputs(job, rows, group);
    vector totals[tallest_tile][2];
    clear(totals, rows.count);
    group_scales scales[format.groups()];
    int_vector unpacked[slice_steps][2];
    const std::byte* block = job.weights->panel(group.first);
    const input_slice* in = job.quantized + rows.first;
    for (std::size_t left = job.weights->slices() / layout.slices; left > 0;
         --left, block += layout.bytes) {
      unpacking::read_scales(block, scales);
      for (std::size_t slice = 0; slice < layout.slices; ++slice, in += job.rows) {
        ahead.proceed();
        const std::byte* levels = block + layout.codes + slice * layout.slice_bytes;
        if constexpr (!unpacking::is_unpacked) {
#pragma GCC unroll 16
          for (unsigned i = 0; i < 2 * slice_steps; ++i)
            unpacked[i / 2][i % 2] = unpacking::levels(levels, i / 2, i % 2);
          levels = reinterpret_cast<const std::byte*>(unpacked);
        }
        products::add_to_rows(levels, &scales[slice * groups_in_slice], unpacking::zero, in, totals,
                              rows.count);
      }
    }
    finish_tile(job, rows, group, totals);
  }

  static HWY_INLINE void clear(vector (*totals)[2], std::size_t rows) {
    for (std::size_t row = 0; row < rows; ++row)
      totals[row][0] = totals[row][1] = hn::Zero(tag);
  }

  template <std::size_t Rows = streaming_rows>
  static constexpr tile_set list() {
    if constexpr (Rows == 0) {
      tile_set set{.rows = tallest_tile, .inputs_at_once = slice_inputs};
      set.reusing.fill({reuse, 1});
      set.lone = set.reusing;
      return set;
    } else {
      tile_set set = list<Rows - 1>();
      set.streaming[Rows] = {stream<Rows>, memory_streams};
      return set;
    }
  }
};

/// Whether the sums of a group's products, two inputs at each step, stay within 16 bits.
constexpr bool has_short_sums(const tensor_format& format) {
  return format.group / 4 * format.highest_level() * 128 <= INT16_MAX;
}

} // namespace

const tile_set* block_tiles(tensor_type type) {
#if TROUPE_DOT_INSTRUCTION
  static constexpr auto direct =
      for_block_types([]<tensor_type Type>() { return tiles<Type, direct_dot>::list(); });
  if (direct_dot::is_supported())
    return &direct[block_type_index(type)];
#endif
  static constexpr auto in_steps = for_block_types([]<tensor_type Type>() {
    return tiles<
        Type, std::conditional_t<has_short_sums(format_of(Type)), short_dot, stepwise_dot>>::list();
  });
  return &in_steps[block_type_index(type)];
}

} // namespace troupe::gpu::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::gpu::cpu {

HWY_EXPORT(block_tiles);

const tile_set& block_tiles(tensor_type type) {
  return *HWY_DYNAMIC_DISPATCH(block_tiles)(type);
}

} // namespace troupe::gpu::cpu
#endif
