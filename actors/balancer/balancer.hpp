#pragma once

#include "actors/balancer/balance_policy.hpp"
#include "messages/interfaces.hpp"

namespace troupe {

/// Decides which instance gets each of a service's sequences.
balancer_actor spawn_balancer(caf::actor_system& system, std::string service,
                              balance_policy policy);

} // namespace troupe
