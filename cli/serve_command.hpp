#pragma once

#include "config/options.hpp"

namespace troupe::cli {

/// Serves until SIGINT or SIGTERM, and drains; a second signal ends the process at once. Throws
/// std::runtime_error with the cause if it cannot.
int run_serve(const serve_arguments& arguments);

} // namespace troupe::cli
