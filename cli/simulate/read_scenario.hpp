#pragma once

#include "cli/simulator/scenario.hpp"

namespace troupe::cli {

/// Throws std::runtime_error, which names the key.
scenario read_scenario(const std::filesystem::path& file);

/// As a scenario spells it.
std::string_view name_of(fault_kind kind);

} // namespace troupe::cli
