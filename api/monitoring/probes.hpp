#pragma once

#include "api/api_call.hpp"
#include "api/directory.hpp"

namespace troupe {

inline api_action health(api_call&) {
  return net::outgoing_response{200, R"({"status":"ok"})"};
}

inline api_action readiness(api_call& call) {
  if (const std::string reason = call.known.why_not_ready(); !reason.empty())
    throw api_error(503, reason, "", "not_ready", std::chrono::seconds(1));
  return health(call);
}

} // namespace troupe
