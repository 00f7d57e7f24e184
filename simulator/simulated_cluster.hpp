#pragma once

#include "messages/records.hpp"
#include "messages/replies.hpp"
#include "simulator/simulation.hpp"

namespace troupe {

struct model_card;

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
};

/// The longest sequence that some route through these instances takes; 0 if there is no route.
std::uint32_t longest_context(std::span<const instance_record> records, std::uint32_t layers);

/// A scenario's machines and their front door, as production actors in a virtual world. With a
/// perfect link and no faults in the scenario they are all one node, which is much faster to run.
/// If an actor crashes by itself, the call in which it did throws std::runtime_error.
class simulated_cluster {
public:
  /// Returns once the front door knows every instance, each with its layers, which is time zero.
  simulated_cluster(const scenario& described, cluster_options options);
  simulated_cluster(const simulated_cluster&) = delete;
  simulated_cluster& operator=(const simulated_cluster&) = delete;
  ~simulated_cluster();

  /// After this long, no ban or back-off is left of a fault that has ended.
  static constexpr duration recovery_time = std::chrono::minutes(1);

  [[nodiscard]] duration now() const;
  void run_until(duration end);

  /// Sends a message to the front door's dispatcher, which takes no time.
  void send(submit_request request);
  void send(resume_request request);
  void send(cancel_request request);

  /// Begins a fault now, and ends it after its length; the caller has chosen `node` and the time.
  /// Does nothing to a node that is dead for good.
  void inflict(const fault& what, std::uint32_t node);
  /// Cuts one connection for that long: that of `node` to `other`, or else to the front door.
  void cut_link(std::uint32_t node, std::optional<std::uint32_t> other, duration length);
  [[nodiscard]] std::vector<std::uint32_t> living_nodes() const;

  /// The instances that the front door knows now.
  std::vector<instance_record> survey_instances();
  /// The instances' last reports, which are at most a fifth of a second behind.
  [[nodiscard]] std::vector<simulated_instance> instances() const;
  [[nodiscard]] const std::vector<applied_fault>& faults() const;

private:
  struct state;
  std::unique_ptr<state> state_;
};

} // namespace troupe
