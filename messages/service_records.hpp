#pragma once

#include "messages/records.hpp"

#include <algorithm>
#include <span>
#include <string_view>

namespace troupe {

/// One service's part of `records`, which are in order of uid, as a registry lists them.
inline std::span<const instance_record> records_of(std::span<const instance_record> records,
                                                   std::string_view service) {
  const auto found = std::ranges::equal_range(
      records, service, {},
      [](const instance_record& record) -> std::string_view { return record.id.service; });
  return {found.begin(), found.end()};
}

/// Stands for a service that `node` is loading, where a record is wanted and it has none yet.
inline instance_record loading_record(std::uint64_t node, const std::string& node_name,
                                      const std::string& service, const std::string& device) {
  return {.id = uid{service},
          .instance = address{node},
          .node_name = node_name,
          .device = device,
          .state = instance_state::joining};
}

} // namespace troupe
