#pragma once

#include "actors/link/link.hpp"
#include "actors/updater/updater.hpp"

namespace troupe {

struct node_plan {
  std::string name;
  /// The incarnation is drawn afresh by each process. It also seeds the node's random choices.
  std::uint64_t incarnation = 0;
  /// The names that the `deployment` will bring; until then, they are loading.
  std::vector<std::string> services;
  /// Called from the node for each actor that it has started and wired, by name: "gateway",
  /// "dispatcher of MODEL", "device cpu", "instance of MODEL on cpu" and so on.
  std::function<void(const std::string& name, const caf::strong_actor_ptr& actor)> on_start;
  /// Called when the node ends by itself: with the reason if it gives up, or none if it has
  /// drained.
  std::function<void(const std::string& failure)> on_end;
  /// The settings of the services that other nodes and upstream engines bring.
  admission_settings admission;
  std::vector<upstream_settings> upstreams;
  cluster_plan cluster;
  /// Is given the records of each declaration, which has all those that have changed.
  record_mirror mirror;
  duration drain_timeout = std::chrono::seconds(30);
  /// Is given all the node's records, with one that is `joining` for each service that it is still
  /// loading, whenever more than a load has changed.
  record_mirror listing;
};

/// Starts the other actors, restarts those that crash, and takes them along when it ends.
node_actor spawn_node(caf::actor_system& system, node_plan plan);

} // namespace troupe
