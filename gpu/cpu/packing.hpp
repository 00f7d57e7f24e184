#pragma once

#include "gpu/cpu/resources.hpp"
#include "gpu/cpu/thread_team.hpp"

namespace troupe::gpu::cpu {

enum class pairing : bool {
  /// The parts' rows follow one another.
  stacked,
  /// Each panel holds the same rows of both of two parts.
  gated,
};

/// The bytes that one weight takes in a panel.
double packed_weight_bytes(tensor_type type);

/// Packs a matrix into panels, in which each part keeps its type. With `pair_bf16`, bf16 weights
/// are paired.
std::unique_ptr<packed_matrix> pack_matrix(std::span<const host_tensor> parts, pairing how,
                                           bool pair_bf16, weight_arena& arena, thread_team& team);

/// Reads one row of a stacked matrix back, as f32.
void unpack_row(const packed_matrix& weights, std::size_t row, float* out);

} // namespace troupe::gpu::cpu
