#pragma once

#include "api/api_error.hpp"
#include "api/served_model.hpp"
#include "messages/replies.hpp"

#include <variant>

namespace troupe {

class directory;

/// What the gateway draws for each request.
struct request_ticket {
  request_id id = 0;
  /// The sampling seed of a request that names none.
  std::uint64_t seed = 0;
  /// The number from which the reply's ids are made.
  std::uint64_t serial = 0;
};

/// One HTTP request, as its route's handler sees it.
struct api_call {
  const directory& known;
  net::incoming_request request;
  std::shared_ptr<net::http_exchange> client;
  request_ticket ticket;
  error_shape errors = openai_error;
  /// What stood for the placeholder in the route's path, with its escapes decoded.
  std::string name;
  /// The service that the request is for. A handler sets it as soon as it knows.
  std::string service;
};

/// A page that is written once the gateway has brought the directory's counts up to date.
using report = net::outgoing_response (*)(const directory& known);

/// What a handler wants done: an answer at once, a report, or work for the service's dispatcher.
using api_action =
    std::variant<net::outgoing_response, report, submit_request, submit_relay, submit_batch>;

} // namespace troupe
