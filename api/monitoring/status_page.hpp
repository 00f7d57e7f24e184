#pragma once

#include "api/directory.hpp"
#include "net/server/http_exchange.hpp"

namespace troupe {

/// The answer to GET /status.
net::outgoing_response status_page(const directory& known);

} // namespace troupe
