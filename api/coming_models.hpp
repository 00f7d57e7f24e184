#pragma once

#include "messages/links.hpp"
#include "messages/membership.hpp"

#include <map>
#include <string_view>

namespace troupe {

/// What a front door knows of the models that have no instance yet. No client retries a 404, so a
/// name is unknown only once nothing that could bring it is awaited.
class coming_models {
public:
  /// A member that has not answered in this time is taken to be gone. A node listens from its
  /// start, so this need not cover a download.
  static constexpr duration member_patience = std::chrono::seconds(30);

  void update(node_hello own, peer_list peers, link_table links, std::vector<node_outlook> outlooks,
              instant now);

  /// The name of a node that is downloading or loading that service.
  [[nodiscard]] std::optional<std::string> loader_of(std::string_view service) const;
  /// Why the cluster may have names that this node has not heard of; empty if it cannot.
  [[nodiscard]] std::string why_unsure() const;
  /// A `joining` record for each device on which another node loads a service. A service whose
  /// files are still being fetched has one with no device.
  [[nodiscard]] std::vector<instance_record> loading_elsewhere() const;

private:
  [[nodiscard]] const node_hello* find_node(std::uint64_t node) const;
  [[nodiscard]] std::string name_of(std::uint64_t node) const;

  node_hello own_;
  peer_list peers_;
  link_table links_;
  std::vector<node_outlook> outlooks_;
  std::map<std::string, instant> unreached_since_;
  std::optional<instant> started_;
  instant now_{};
};

} // namespace troupe
