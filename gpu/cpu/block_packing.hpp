#pragma once

#include "gpu/cpu/resources.hpp"

namespace troupe::gpu::cpu {

/// Makes a row of `from` the given output of a panel, as block_layout.hpp says.
void pack_block_row(const host_tensor& from, std::size_t row, const panel_matrix& to,
                    std::size_t panel, std::size_t output);

void unpack_block_row(const panel_matrix& from, std::size_t panel, std::size_t output, float* out);

} // namespace troupe::gpu::cpu
