#pragma once

#include "config/configuration.hpp"
#include "messages/interfaces.hpp"

namespace troupe {

/// Makes this node a front door for the models of other nodes and of upstream engines, each with
/// these settings, and gives other nodes the tokenizers and templates that they lack.
catalog_actor spawn_catalog(caf::actor_system& system, const admission_settings& settings);

} // namespace troupe
