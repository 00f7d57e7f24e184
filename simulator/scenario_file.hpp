#pragma once

#include "model/json_settings.hpp"
#include "simulator/simulated_engine.hpp"

namespace troupe {

/// A scenario whose keys are all known, and whose devices have been read. A file that is one pool
/// reads as a scenario with nothing else.
struct scenario_file {
  struct pool {
    json_settings keys;
    simulated_pool device;
  };

  json_settings top;
  /// At least one.
  std::vector<pool> pools;
  std::vector<json_settings> faults;
};

/// Throws std::runtime_error, which names the key.
scenario_file read_scenario_file(const std::filesystem::path& file);

} // namespace troupe
