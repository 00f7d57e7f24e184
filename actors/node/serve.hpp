#pragma once

#include "config/configuration.hpp"

#include <stop_token>

namespace troupe {

/// Runs a node behind its HTTP server until `stop` is requested and it has drained. Throws
/// std::runtime_error if it cannot start, or cannot go on.
void serve(const configuration& config, const std::stop_token& stop);

} // namespace troupe
