#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Carries packets between dispatchers and instances by address, and reports lost peers.
link_actor spawn_link(caf::actor_system& system);

} // namespace troupe
