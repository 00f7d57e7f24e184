#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Sees a service's requests through, from arrival to answer.
dispatcher_actor spawn_dispatcher(caf::actor_system& system, const service_plan& service,
                                  address self);

} // namespace troupe
