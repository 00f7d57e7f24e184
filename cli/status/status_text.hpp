#pragma once

#include <boost/json/fwd.hpp>

#include <string>

namespace troupe::cli {

/// Writes the page of GET /status as tables of the nodes, models and instances, and then the bans
/// and problems. Throws std::exception if the page has another shape.
std::string status_text(const boost::json::value& page);

/// Whether the page lists services, and every one of them can be served.
bool serves_everything(const boost::json::value& page);

} // namespace troupe::cli
