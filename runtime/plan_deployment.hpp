#pragma once

#include "messages/deployment.hpp"

#include <stop_token>

namespace troupe {

/// Chooses and tests the devices, then fetches and checks the models. This blocks for as long as a
/// download takes, so no actor calls it.
deployment plan_deployment(const configuration& config, const std::stop_token& stop);

} // namespace troupe
