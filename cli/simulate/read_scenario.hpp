#pragma once

#include "simulator/scenario.hpp"

namespace troupe::cli {

/// Reads a scenario, or throws std::runtime_error, which names the key.
scenario read_scenario(const std::filesystem::path& file);

/// Spells a value as a scenario does.
std::string_view name_of(fault_kind kind);
std::string name_of(layer_range layers);

/// What a pool does, as in "prefill" or "layers 0:16"; empty if it does everything.
std::string part_of(const scenario_pool& pool);

} // namespace troupe::cli
