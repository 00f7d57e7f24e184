#pragma once

#include "model/hub/hub.hpp"
#include "model/hub/hub_name.hpp"

namespace troupe::hub {

/// A model on the hub. It asks the hub only what the cache cannot tell, and only about the commit
/// that the cache holds. The names of files must have passed `require_contained`.
std::unique_ptr<model_source> open_hub_source(const hub_name& name, const hub_settings& settings,
                                              const std::stop_token& stop);

} // namespace troupe::hub
