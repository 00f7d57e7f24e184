#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// Runs the step loop of one service on one device, as engine number `engine` there, and announces
/// itself as `record`.
instance_actor spawn_instance(caf::actor_system& system, instance_record record,
                              device_actor device, std::size_t engine, const engine_limits& limits);

} // namespace troupe
