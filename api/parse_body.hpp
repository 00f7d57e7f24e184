#pragma once

#include "base/json_fields.hpp"

namespace troupe {

/// One object of a request's JSON. Its refusals are `invalid_input`.
using request_fields = json_fields;

inline constexpr unsigned max_json_depth = 64;

/// Throws `invalid_input` with the place and the cause.
boost::json::value parse_body(std::string_view body);

} // namespace troupe
