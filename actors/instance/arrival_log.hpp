#pragma once

#include "messages/traffic.hpp"

#include <string_view>

/// Logs, under each request's label, the work that reaches an instance called `log_name`. Work from
/// this node's own front door is logged only for debugging, since that door has a line for it.
namespace troupe {

void log_arrivals(const orders& received, std::string_view log_name);
void log_arrivals(const instance_traffic& received, std::string_view log_name);

} // namespace troupe
