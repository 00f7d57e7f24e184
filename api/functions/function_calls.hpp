#pragma once

#include "api/api_call.hpp"

/// Calls to users' batch functions.
namespace troupe {

/// Handles POST /v1/services/NAME.
api_action call_function(api_call& call);

/// Returns the work that a program's own call asks for, or else answers its caller.
std::optional<submit_batch> read_direct_call(const directory& known, direct_call& given,
                                             request_id id);

} // namespace troupe
