#pragma once

#include "gpu/cpu/resources.hpp"
#include "gpu/cpu/thread_team.hpp"

/// The operations that only encoders use, under the rule of kernels.hpp.
namespace troupe::gpu::cpu {

void add_positions_share(const add_positions& op, const batch& input, share part);
void layer_norm_share(const layer_norm& op, const batch& input, share part);
void gelu_share(const gelu& op, const batch& input, share part);
void pool_share(const pool& op, const batch& input, share part);

/// What one thread needs for `attend_within_share`.
inline std::size_t scratch_floats(const attend_within& op, std::size_t context) {
  return row_padding * (round_up(context, 4) + round_up(held(op.out).columns / op.heads, 4));
}

void attend_within_share(const attend_within& op, const batch& input, float* scratch, share part);

} // namespace troupe::gpu::cpu
