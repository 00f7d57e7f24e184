#pragma once

#include "actors/placer/placement_policy.hpp"
#include "messages/interfaces.hpp"

namespace troupe {

/// Chooses the layers of a node's `--layers auto` devices, and announces their claims.
placer_actor spawn_placer(caf::actor_system& system, std::vector<placement_task> tasks,
                          std::uint64_t seed);

} // namespace troupe
