#pragma once

#include "simulator/simulated_cluster.hpp"
#include "tests/simulator/audited_engine.hpp"

namespace troupe::test {

struct planned_request {
  duration arrival{};
  prompt asked;
  std::uint32_t choices = 1;
  std::uint32_t door = 0;
  /// Its reader has fallen behind until then.
  duration paused_until{};
  std::optional<duration> cancelled_at;

  [[nodiscard]] std::size_t context() const { return asked.tokens.size() + asked.max_tokens; }
};

struct planned_cut {
  duration at{};
  std::uint32_t one = 0;
  std::uint32_t other = 0;
  /// Without a length, it lasts until every request that has a route without it has ended.
  std::optional<duration> length;
};

struct planned_crash {
  duration at{};
  std::uint32_t node = 0;
  /// The start of the actor's name.
  std::string role;
};

/// All that a fault run does. Nodes are numbered as in `simulated_cluster`.
struct fault_plan {
  std::uint64_t seed = 0;
  scenario cluster;
  audit_settings audit;
  std::uint32_t doors = 1;
  bool full_mesh = true;
  std::vector<pair_link> pair_links;
  std::uint32_t loss_odds = 0;

  std::vector<planned_request> requests;
  /// These come one after the other once all has healed, and must be served.
  std::vector<planned_request> later_requests;

  /// The scenario's random faults begin within this time.
  duration busy_time{};
  /// Each has its time and its node.
  std::vector<fault> door_faults;
  std::vector<planned_cut> cuts;
  std::vector<planned_crash> crashes;

  [[nodiscard]] std::uint32_t machines() const;
  [[nodiscard]] const scenario_pool& pool_of(std::uint32_t machine) const;
  [[nodiscard]] bool has_spans() const;
};

fault_plan draw_fault_plan(std::uint64_t seed);

} // namespace troupe::test
