#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Reads HTTP requests, the large ones in actors of their own. Replies go from the dispatcher
/// straight to the connection. `life` must differ from any earlier gateway's.
gateway_actor spawn_gateway(caf::actor_system& system, std::uint32_t life, std::uint64_t seed);

} // namespace troupe
