#include "gpu/cpu/packing.hpp"

#include "gpu/cpu/kernels.hpp"
#include "gpu/elements.hpp"
#include "gpu/weight_blocks.hpp"

namespace troupe::gpu::cpu {
namespace {

/// Where, among a panel's `2 * lanes` values for one input, its output number `output` lies.
std::size_t index_in_panel(tensor_type type, std::size_t lanes, std::size_t output) {
  const std::size_t run = type == tensor_type::bf16 ? std::min<std::size_t>(lanes, 4) : lanes;
  const std::size_t lane = output % lanes;
  return (lane / run * 2 + output / lanes) * run + lane % run;
}

/// Where one output's values and scale lie in a group of int8 weights.
struct int8_offsets {
  int8_offsets(std::size_t lanes, std::size_t output)
      : first(4 * output), step(8 * lanes),
        scale(2 * lanes * int8_group + 2 * index_in_panel(tensor_type::bf16, lanes, output)) {}

  [[nodiscard]] std::size_t value(std::size_t input) const {
    return first + input / 4 * step + input % 4;
  }

  std::size_t first;
  std::size_t step;
  std::size_t scale;
};

void pack_int8_row(const host_tensor& part, std::size_t row, const packed_matrix& weights,
                   std::size_t panel, std::size_t output) {
  const int8_offsets offsets(weights.lanes, output);
  for (std::size_t index = 0; index < weights.groups(); ++index) {
    weight_block group;
    read_block(part, row, index, group);
    std::byte* to = weights.panel(panel) + index * weights.group_bytes();
    for (std::size_t input = 0; input < int8_group; input += 4) {
      std::uint32_t four = 0;
      std::memcpy(&four, &group.codes[input], sizeof four);
      std::memcpy(to + offsets.value(input), &four, sizeof four);
    }
    std::memcpy(to + offsets.scale, &group.factor, sizeof group.factor);
  }
}

void unpack_int8_row(const packed_matrix& weights, std::size_t panel, std::size_t output,
                     float* out) {
  const int8_offsets offsets(weights.lanes, output);
  for (std::size_t i = 0; i < weights.inputs; ++i) {
    const std::byte* group = weights.panel(panel) + i / int8_group * weights.group_bytes();
    out[i] = static_cast<float>(std::to_integer<int>(group[offsets.value(i % int8_group)]) - 128) *
             element_at({tensor_type::bf16, 1, 1, group + offsets.scale}, 0);
  }
}

template <std::size_t Bytes>
void spread(const std::byte* from, std::size_t count, std::byte* to, std::size_t stride) {
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(to + i * stride * Bytes, from + i * Bytes, Bytes);
}

void pack_row(const host_tensor& part, std::size_t row, const packed_matrix& weights,
              std::size_t panel, std::size_t output) {
  const std::size_t stride = 2 * weights.lanes;
  const std::byte* from = part.data + row * part.columns * element_bytes(part.type);
  if (weights.paired) {
    std::byte* to = weights.panel(panel) + 4 * output;
    const std::size_t pairs = part.columns / 2;
    spread<4>(from, pairs, to, stride);
    spread<2>(from + 4 * pairs, part.columns % 2, to + 4 * pairs * stride, 0);
    return;
  }
  std::byte* to = weights.panel(panel) +
                  index_in_panel(weights.type, weights.lanes, output) * element_bytes(weights.type);
  if (weights.type == tensor_type::f32) {
    const std::vector<float> wide = to_floats({part.type, 1, part.columns, from});
    spread<4>(std::as_bytes(std::span(wide)).data(), part.columns, to, stride);
  } else {
    spread<2>(from, part.columns, to, stride);
  }
}

} // namespace

std::unique_ptr<packed_matrix> pack_matrix(std::span<const host_tensor> parts, pairing how,
                                           weight_form form, bool pair_bf16, weight_arena& arena,
                                           thread_team& team) {
  auto packed = std::make_unique<packed_matrix>();
  packed->form = form;
  packed->type = parts.front().type;
  packed->inputs = parts.front().columns;
  packed->lanes = vector_lanes();
  std::size_t rows = 0;
  for (const host_tensor& part : parts) {
    rows += part.rows;
    if (part.type != parts.front().type)
      packed->type = tensor_type::f32;
  }
  packed->paired = pair_bf16 && form == weight_form::stored && packed->type == tensor_type::bf16;
  const std::size_t lanes = packed->lanes;
  packed->panels = divide_up(rows, 2 * lanes);
  packed->data = arena.allocate(packed->panels * packed->panel_bytes());

  // In runs, not by turns, so that the threads fault different huge pages in.
  team.run(1, [&](std::size_t, share own) {
    for (std::size_t panel = own.first(packed->panels); panel < own.last(packed->panels); ++panel)
      for (std::size_t output = 0; output < 2 * lanes; ++output) {
        std::size_t part = how == pairing::gated ? output / lanes : 0;
        std::size_t row =
            how == pairing::gated ? panel * lanes + output % lanes : panel * 2 * lanes + output;
        while (how == pairing::stacked && part + 1 < parts.size() && row >= parts[part].rows)
          row -= parts[part++].rows;
        if (row < parts[part].rows)
          (form == weight_form::int8 ? pack_int8_row : pack_row)(parts[part], row, *packed, panel,
                                                                 output);
      }
  });
  return packed;
}

void unpack_row(const packed_matrix& weights, std::size_t row, float* out) {
  const std::size_t width = 2 * weights.lanes;
  if (weights.form == weight_form::int8)
    return unpack_int8_row(weights, row / width, row % width, out);
  const host_tensor panel{weights.type, weights.inputs, width, weights.panel(row / width)};
  const std::size_t index = index_in_panel(weights.type, weights.lanes, row % width);
  for (std::size_t i = 0; i < weights.inputs; ++i)
    out[i] = element_at(panel, weights.paired ? (i / 2 * width + row % width) * 2 + i % 2
                                              : i * width + index);
}

} // namespace troupe::gpu::cpu
