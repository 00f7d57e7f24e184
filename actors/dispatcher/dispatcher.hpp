#pragma once

#include "config/configuration.hpp"
#include "messages/interfaces.hpp"

namespace troupe {

/// Sees a service's requests through, from arrival to answer.
dispatcher_actor spawn_dispatcher(caf::actor_system& system, std::string service, address self,
                                  const admission_settings& settings,
                                  std::shared_ptr<const model_card> card);

} // namespace troupe
