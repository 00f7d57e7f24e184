#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// A function that is given records of this node. It must not block.
using record_mirror = std::function<void(const std::vector<instance_record>&)>;

/// Keeps this node's instances declared, and the balancers and the gateway told of all instances.
/// `life` must be higher than that of any earlier updater of the node. `mirror` and `listing` are
/// as in `node_plan`.
updater_actor spawn_updater(caf::actor_system& system, std::uint32_t life, record_mirror mirror,
                            record_mirror listing);

} // namespace troupe
