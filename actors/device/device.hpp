#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Loads the plan's engines, tells `node` that device number `index` is ready, and runs their
/// steps.
device_actor spawn_device(caf::actor_system& system, const device_plan& plan, std::size_t index,
                          node_actor node);

} // namespace troupe
