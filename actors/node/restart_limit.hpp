#pragma once

#include "base/units.hpp"

#include <vector>

namespace troupe {

/// Tells an actor that crashed by chance from one that will never stay up.
class restart_limit {
public:
  static constexpr std::size_t most = 5;
  static constexpr duration window = std::chrono::minutes(1);

  /// Counts a crash, and says whether to restart.
  bool allows_restart(instant now) {
    std::erase_if(crashes_, [now](instant crash) { return crash + window <= now; });
    crashes_.push_back(now);
    return crashes_.size() <= most;
  }

private:
  std::vector<instant> crashes_;
};

} // namespace troupe
