#pragma once

#include "messages/deployment.hpp"

#include <string>
#include <vector>

/// How a node's list of services changes, apart from starting and stopping their actors.
namespace troupe {

enum class adoption : std::uint8_t {
  /// That model is in use already.
  unchanged,
  /// It was closed, and its actors serve on.
  reopened,
  needs_actors,
};

adoption take_up(node_state& node, const service_plan& service);

/// Closes, vacates and forgets services, each only from the phase before. Returns those that have
/// become vacant.
std::vector<std::string> let_go(node_state& node, const service_changes& changes);

} // namespace troupe
