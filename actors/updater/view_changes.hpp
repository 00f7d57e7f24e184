#pragma once

#include "messages/records.hpp"

#include <span>
#include <string>
#include <vector>

namespace troupe {

/// How one list of a registry's records differs from an earlier one. Versions do not count.
struct view_changes {
  /// The services with any change, in order.
  std::vector<std::string> services;
  bool is_more_than_load = false;
};

/// Both lists are in a registry's order.
view_changes compare_views(std::span<const instance_record> before,
                           std::span<const instance_record> after);

} // namespace troupe
