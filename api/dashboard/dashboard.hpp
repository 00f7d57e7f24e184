#pragma once

#include "net/server/http_exchange.hpp"

#include <string_view>

namespace troupe {

/// Whether this is the page or one of its files.
bool is_dashboard_path(std::string_view path);

/// The file at a path for which `is_dashboard_path` holds.
net::outgoing_response dashboard_response(std::string_view path);

} // namespace troupe
