#include "gpu/cpu/packing.hpp"

#include "gpu/cpu/kernels.hpp"
#include "gpu/elements.hpp"

namespace troupe::gpu::cpu {
namespace {

/// Where, among a panel's `2 * lanes` values for one input, its output number `output` lies.
std::size_t place_in_panel(const packed_matrix& weights, std::size_t output) {
  return weights.type == element_type::bf16 ? output % weights.lanes * 2 + output / weights.lanes
                                            : output;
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
  std::byte* to =
      weights.panel(panel) + place_in_panel(weights, output) * element_bytes(weights.type);
  if (weights.type == element_type::f32) {
    const std::vector<float> wide = to_floats({part.type, 1, part.columns, from});
    spread<4>(std::as_bytes(std::span(wide)).data(), part.columns, to, stride);
  } else {
    spread<2>(from, part.columns, to, stride);
  }
}

} // namespace

std::unique_ptr<packed_matrix> pack_matrix(std::span<const host_tensor> parts, pairing how,
                                           weight_arena& arena, thread_team& team) {
  auto packed = std::make_unique<packed_matrix>();
  packed->type = parts.front().type;
  packed->inputs = parts.front().columns;
  packed->lanes = vector_lanes();
  std::size_t rows = 0;
  for (const host_tensor& part : parts) {
    rows += part.rows;
    if (part.type != parts.front().type)
      packed->type = element_type::f32;
  }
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
          pack_row(parts[part], row, *packed, panel, output);
      }
  });
  return packed;
}

void unpack_row(const packed_matrix& weights, std::size_t row, float* out) {
  const std::size_t width = 2 * weights.lanes;
  const host_tensor panel{weights.type, weights.inputs, width, weights.panel(row / width)};
  const std::size_t place = place_in_panel(weights, row % width);
  for (std::size_t i = 0; i < weights.inputs; ++i)
    out[i] = element_at(panel, i * width + place);
}

} // namespace troupe::gpu::cpu
