#pragma once

#include "cli/status/cluster_status.hpp"

namespace troupe::cli {

/// Writes tables of the nodes, models and instances, and then the bans and problems.
std::string to_text(const cluster_status& status);

} // namespace troupe::cli
