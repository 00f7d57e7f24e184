#pragma once

#include "messages/interfaces.hpp"

namespace troupe {

/// How a node reaches others. By default it reaches none.
struct cluster_plan {
  /// Where the others can reach this one; see `node_hello`.
  std::string endpoint;
  std::vector<std::string> seeds;
  /// Whether nodes introduce each other, which they do not where etcd names them.
  bool gossip = true;
  std::function<wire_actor(caf::actor_system&, wire_listener)> spawn_wire;
};

/// Carries packets by address, within the node and to others, and reports lost peers.
link_actor spawn_link(caf::actor_system& system, std::uint64_t node, const std::string& node_name,
                      const cluster_plan& cluster);

} // namespace troupe
