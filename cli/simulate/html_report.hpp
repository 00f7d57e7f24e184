#pragma once

#include "cli/simulate/summary.hpp"

namespace troupe::cli {

/// Writes one page with plots, which loads nothing and runs no script.
std::string to_html(const simulation_summary& summary, const simulation_result& result);

} // namespace troupe::cli
