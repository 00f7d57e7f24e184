#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Holds the expiring records of who serves what.
registry_actor spawn_registry(caf::actor_system& system);

} // namespace troupe
