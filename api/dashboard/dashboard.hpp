#pragma once

#include "net/server/http_exchange.hpp"

#include <string_view>

namespace troupe {

/// Whether this is the page or one of its files. They hold no data, and so need no API key.
bool is_dashboard_path(std::string_view path);

/// For such a path.
net::outgoing_response dashboard_response(std::string_view path);

} // namespace troupe
