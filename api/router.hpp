#pragma once

#include "api/api_call.hpp"
#include "messages/totals.hpp"

namespace troupe {

/// What has become of a request.
struct routing {
  /// The service that it named, if it got that far.
  std::string service;
  api_action action;
  /// Set if it asked for work and was refused, so that it can be counted.
  std::optional<request_outcome> refused;
};

/// Reads a request by its route. It only reads `known`, and so may run on any thread.
routing route_request(const directory& known, net::incoming_request request,
                      std::shared_ptr<net::http_exchange> client, request_ticket ticket);

} // namespace troupe
