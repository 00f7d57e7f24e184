#pragma once

#include "messages/deployment.hpp"

#include <map>
#include <optional>
#include <span>

namespace troupe {

/// Decides when a node lets go of a service that it does not load itself, and that has no instance
/// left. The service is closed, and its actors go once it has no request.
///
/// Only a name that its upstream engines have stopped listing is then forgotten. Any other may have
/// lost its workers to a fault, so it stays as a vacant name, which keeps its 503 and its alarm.
class retirement {
public:
  /// This is longer than the time for which a front door takes requests for an absent model.
  static constexpr duration closing_time = std::chrono::seconds(60);
  /// A node that has just connected may be heard of a moment before its records are.
  static constexpr duration delisting_time = std::chrono::seconds(10);
  static constexpr std::size_t most_vacant = 1024;

  struct view {
    /// The records of the last review and of this one, in a registry's order.
    std::span<const instance_record> earlier;
    std::span<const instance_record> records;
    std::span<const node_outlook> outlooks;
  };

  /// Adds to `changes`, and returns the closed services whose dispatchers are to be surveyed.
  std::vector<std::string> review(const node_state& node, const view& seen, instant now,
                                  service_changes& changes);
  /// Takes the answer to such a survey.
  void note_totals(const std::string& service, service_totals totals,
                   service_changes& changes) const;

private:
  /// An upstream engine that listed a name until it went.
  struct engine {
    std::uint64_t node = 0;
    std::string node_name;
    std::string url;
  };

  struct absence {
    instant since;
    /// Empty unless it was an upstream engine's model.
    std::vector<engine> engines;
    /// Since when all those engines have been seen to work without it.
    std::optional<instant> delisted_since;
  };

  class engine_census;

  std::map<std::string, absence> absences_;
};

} // namespace troupe
