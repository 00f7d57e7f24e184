#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Reads HTTP requests. Replies go from the dispatcher straight to the connection, so that
/// tokenising a long prompt here holds up no stream. `life` must differ from any earlier gateway's.
gateway_actor spawn_gateway(caf::actor_system& system, std::uint32_t life, std::uint64_t seed);

} // namespace troupe
