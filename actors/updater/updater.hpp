#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Keeps this node's instances declared, and the balancers and the gateway told of all instances.
/// `life` must be higher than that of any earlier updater of the node.
updater_actor spawn_updater(caf::actor_system& system, std::uint32_t life);

} // namespace troupe
