#pragma once

#include "api/direct_request.hpp"
#include "messages/node_state.hpp"

/// Calls to users' functions, and their form on POST /v1/services/NAME.
namespace troupe {

inline constexpr std::size_t max_function_inputs = 2048;

struct http_function_call {
  function_call call;
  std::shared_ptr<batch_sink> reply;
};

/// These two throw `invalid_input` or `api_error`.
http_function_call read_function_call(const std::string& name, const service_state& function,
                                      net::incoming_request& request,
                                      const std::shared_ptr<net::http_exchange>& client);
/// Checks a call against its service, and gives each item its cost.
std::vector<batch_item> take_items(function_call& call, const service_state& function);

} // namespace troupe
