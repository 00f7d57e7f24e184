#pragma once

#include "api/directory.hpp"

namespace troupe {

/// The body of GET /status.
boost::json::object status_page(const directory& known);

} // namespace troupe
