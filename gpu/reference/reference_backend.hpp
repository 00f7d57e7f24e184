#pragma once

#include "gpu/backend.hpp"

namespace troupe::gpu {

/// The operations as plain loops with f64 sums: slow, and the measure of every other back end.
std::unique_ptr<backend> make_reference_backend();

} // namespace troupe::gpu
