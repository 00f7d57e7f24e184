#pragma once

#include "gpu/tensors.hpp"

#include <random>
#include <vector>

namespace troupe::gpu {

/// Makes up `count` weights, which are whole blocks of any type but `int8`, as a file would hold
/// them. They lie on both sides of zero, and reach about as far as `spread`.
std::vector<std::byte> random_weights(tensor_type type, std::size_t count, float spread,
                                      std::mt19937& random);

} // namespace troupe::gpu
