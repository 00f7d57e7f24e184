#pragma once

#include "messages/links.hpp"
#include "messages/membership.hpp"

#include <map>
#include <set>

namespace troupe {

/// Tells the pairs of known nodes that cannot reach each other from those that are only joining or
/// leaving. A pair is cut once both have reported their links without the other for a while.
class link_watch {
public:
  /// The time for two nodes that have lost each other, and for two that have never met.
  static constexpr duration redial_time = std::chrono::milliseconds(1500);
  static constexpr duration joining_time = std::chrono::seconds(10);

  /// `nodes` are this node and its peers. Nobody dials those of them that are `undialled`, as with
  /// front doors under etcd, so two such nodes are not meant to meet.
  void update(std::vector<node_hello> nodes, std::set<std::uint64_t> undialled, link_table links,
              instant now);

  /// Unset until the nodes have reported, while they may be about to connect, and if they are not
  /// meant to.
  [[nodiscard]] std::optional<bool> is_reachable(std::uint64_t from, std::uint64_t to) const;
  /// Names every pair that is cut. The pairs of one node share a sentence.
  [[nodiscard]] std::vector<std::string> problems() const;

  [[nodiscard]] const std::vector<node_hello>& nodes() const { return nodes_; }
  [[nodiscard]] const link_table& table() const { return links_; }

private:
  using node_pair = std::pair<std::uint64_t, std::uint64_t>;

  void note_losses(const link_table& later);

  std::vector<node_hello> nodes_;
  std::set<std::uint64_t> undialled_;
  link_table links_;
  std::map<std::uint64_t, instant> known_since_;
  /// When either of a pair first reported that it had lost the other. The lower node comes first.
  std::map<node_pair, instant> lost_since_;
  instant now_{};
};

} // namespace troupe
