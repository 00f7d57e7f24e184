#pragma once

#include <string>

namespace troupe {
struct simulation_result;
} // namespace troupe

namespace troupe::cli {

struct simulation_summary;

/// Writes one page with plots, which loads nothing and runs no script.
std::string to_html(const simulation_summary& summary, const simulation_result& result);

} // namespace troupe::cli
