#pragma once

#include "simulator/scenario.hpp"

namespace troupe {

/// The least time after which Linux sends a lost segment again.
inline constexpr duration retransmission_timeout = std::chrono::milliseconds(200);

/// One direction between two nodes of a virtual network.
struct line_load {
  std::string from;
  std::string to;
  scenario_link limits;
  /// The longest that a frame has waited for those before it to leave.
  duration longest_wait{};
};

} // namespace troupe
