#pragma once

#include "api/api_call.hpp"
#include "base/json_fields.hpp"

namespace troupe {

/// Handles a request for an upstream engine's model, by passing it on as it came.
api_action relay(api_call& call, const json_fields& body, const served_model& model);

/// The sink that passes an engine's response on to the client of the route `path`.
std::shared_ptr<relay_sink> make_relay_reply(std::shared_ptr<net::http_exchange> client,
                                             std::string path, error_shape errors);

} // namespace troupe
