#pragma once

#include "api/directory.hpp"
#include "net/server/http_exchange.hpp"

namespace troupe {

/// The answer to GET /metrics. It covers this node's own front door and instances alone, so that a
/// sum over the nodes counts everything once.
net::outgoing_response metrics_page(const directory& known);

} // namespace troupe
