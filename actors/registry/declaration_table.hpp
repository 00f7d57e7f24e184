#pragma once

#include "actors/registry/record_table.hpp"
#include "messages/membership.hpp"

#include <set>

namespace troupe {

/// The uids that programs have declared. They may live for hours with no renewal, so they follow
/// the connections: a node's go when it is lost, and it tells every newcomer of its own.
class declaration_table {
public:
  static constexpr std::size_t max_per_node = 4096;
  /// Mends what a peer has missed or lost, in a short break or a crash of its registry.
  static constexpr duration repeat_period = std::chrono::seconds(10);

  /// Whether it was stored: it is not if it is stale, or if its node has too many.
  bool declare(const instance_record& record, duration lifetime, instant now);
  void set_peers(const std::vector<node_hello>& connected);

  /// Node `own`'s declarations, if it is time to tell the others again.
  std::vector<record_news> take_news(std::uint64_t own, instant now);

  [[nodiscard]] record_table& records() { return table_; }

private:
  record_table table_;
  std::set<std::uint64_t> peers_;
  instant next_news_{};
};

} // namespace troupe
