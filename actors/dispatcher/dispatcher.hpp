#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Sees a service's requests through, from arrival to answer. Its counts go on from `earlier`.
dispatcher_actor spawn_dispatcher(caf::actor_system& system, const service_plan& service,
                                  address self, const service_totals& earlier);

} // namespace troupe
