#pragma once

#include "api/api_error.hpp"

namespace troupe {

/// The server-sent event that ends a broken stream, in the protocol of the route `path`. An SDK
/// skips another protocol's, and a cut reply would then look whole.
std::string error_event(std::string_view path, const api_error& error, std::uint32_t events_before);

} // namespace troupe
