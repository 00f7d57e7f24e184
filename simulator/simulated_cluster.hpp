#pragma once

#include "messages/records.hpp"
#include "messages/replies.hpp"
#include "simulator/line_load.hpp"
#include "simulator/simulation.hpp"

namespace troupe {

struct model_card;

/// Two nodes whose link is not the scenario's.
struct pair_link {
  std::uint32_t one = 0;
  std::uint32_t other = 0;
  scenario_link limits;
};

struct cluster_options {
  std::uint64_t seed = 0;
  std::shared_ptr<const model_card> card;
  /// Makes an engine for each life and move of a machine. Its steps must say how long they take.
  std::function<std::unique_ptr<engine>(const simulated_pool&, layer_range)> make_engine;
  /// Whether every request has ended. The hours in which that is so are skipped, not simulated.
  std::function<bool()> is_idle;
  /// An optional function that is told of each record that an instance declares.
  std::function<void(const instance_record&)> on_record;
  /// Whether the machines connect to each other, and read each other's records, even where nothing
  /// depends on it. That only costs time.
  bool full_mesh = false;
  /// Whether each machine is a node even if the scenario does not need that. The options below do.
  bool separate_nodes = false;
  std::uint32_t doors = 1;
  std::vector<pair_link> pair_links;
  /// Unless this is 0, one frame in so many loses a segment.
  std::uint32_t loss_odds = 0;
};

/// The longest sequence that some route through these instances takes; 0 if there is no route.
std::uint32_t longest_context(std::span<const instance_record> records, std::uint32_t layers);

/// A scenario's machines and their front doors, as production actors in a virtual world. With a
/// perfect link and no faults in the scenario they are all one node, which is much faster to run.
/// The nodes are numbered through the pools in order, and then through the front doors.
/// If an actor crashes by itself, the call in which it did throws std::runtime_error.
class simulated_cluster {
public:
  /// Returns once each front door knows every instance, each with its layers, which is time zero.
  simulated_cluster(const scenario& described, cluster_options options);
  simulated_cluster(const simulated_cluster&) = delete;
  simulated_cluster& operator=(const simulated_cluster&) = delete;
  ~simulated_cluster();

  /// After this long, no ban or back-off is left of a fault that has ended.
  static constexpr duration recovery_time = std::chrono::minutes(1);

  [[nodiscard]] duration now() const;
  void run_until(duration end);

  /// Sends a message to a front door's dispatcher, which takes no time. A dead one drops it.
  void send(submit_request request, std::uint32_t door = 0);
  void send(resume_request request, std::uint32_t door = 0);
  void send(cancel_request request, std::uint32_t door = 0);

  /// Begins a fault now, and ends it after its length; the caller has chosen `node` and the time.
  /// Does nothing to a node that is dead for good.
  void inflict(const fault& what, std::uint32_t node);
  /// Kills the actor whose name begins with `role`, as in "link" or "balancer". Returns false, and
  /// does nothing, if the node is dead or frozen or has no such actor.
  bool crash_actor(std::uint32_t node, std::string_view role);
  /// Cuts two nodes apart until as many calls of `heal_link`, while each still reaches the rest.
  void cut_link(std::uint32_t one, std::uint32_t other);
  void heal_link(std::uint32_t one, std::uint32_t other);

  [[nodiscard]] bool is_alive(std::uint32_t node) const;
  /// Those that are machines of the pools.
  [[nodiscard]] std::vector<std::uint32_t> living_nodes() const;
  /// The layers that a machine has loaded in its present life, if any.
  [[nodiscard]] std::optional<layer_range> layers_of(std::uint32_t node) const;

  /// When the last step ends that a slow-down has lengthened, which may outlast its fault.
  [[nodiscard]] duration slowed_until() const;

  /// The instances that a front door knows now; none if it is dead or frozen.
  std::vector<instance_record> survey_instances(std::uint32_t door = 0);
  /// The sum of `link_backlog` over the nodes that are neither dead nor frozen.
  std::uint64_t survey_backlog();
  /// How often an instance has failed under a request, by the counts of the dispatchers that run.
  std::uint64_t survey_failovers();
  /// As `virtual_network` has them.
  [[nodiscard]] std::vector<line_load> lines() const;
  [[nodiscard]] std::uint64_t hang_ups() const;
  /// The instances' last reports, which are at most a fifth of a second behind.
  [[nodiscard]] std::vector<simulated_instance> instances() const;
  [[nodiscard]] const std::vector<applied_fault>& faults() const;

private:
  struct state;
  std::unique_ptr<state> state_;
};

} // namespace troupe
