#pragma once

#include "base/json_fields.hpp"

namespace troupe {

inline constexpr unsigned max_json_depth = 64;

/// Parses a request's JSON. Throws `invalid_input` with the place and the cause.
boost::json::value parse_body(std::string_view body);

} // namespace troupe
