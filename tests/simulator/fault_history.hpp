#pragma once

#include "tests/simulator/fault_plan.hpp"

#include <algorithm>
#include <set>

namespace troupe::test {

/// The faults of a run so far, and what they excuse.
class fault_history {
public:
  /// The time that the nodes get to connect again after a fault, and to lift their bans.
  static constexpr duration settling_time = std::chrono::seconds(10);

  /// Both must outlive it.
  fault_history(const fault_plan& plan, const simulated_cluster& cluster)
      : plan_(plan), cluster_(cluster) {}

  /// Notes a fault that begins now and is `over` by then, and `holds_up` messages or steps so long.
  void note(duration over, bool holds_up);
  /// A cut is a fault only until it has been noticed. From then on it is part of the network.
  void note_lasting_cut(std::uint32_t one, std::uint32_t other);
  void note_healing();

  /// Until then, a fault may hold up a message or a step.
  [[nodiscard]] duration held_up_until() const {
    return std::max(held_up_until_, cluster_.slowed_until());
  }
  /// From then on, the cluster must work as if there had been no fault.
  [[nodiscard]] duration settled_at() const;
  /// The number of faults that the cluster had not got over by that time, or that came later.
  [[nodiscard]] std::size_t faults_since(duration time) const;

  [[nodiscard]] bool reaches(std::uint32_t door, std::uint32_t machine) const;
  /// Whether the door reaches living machines with that context that run all the layers, and whose
  /// ring no lasting cut breaks.
  [[nodiscard]] bool has_route(std::uint32_t door, std::size_t context) const;

private:
  struct holder {
    std::uint32_t node = 0;
    layer_range layers;
  };

  [[nodiscard]] bool is_cut(std::uint32_t one, std::uint32_t other) const;
  [[nodiscard]] bool closes_ring(std::span<const holder> holders, const holder& first,
                                 const holder& last) const;

  const fault_plan& plan_;
  const simulated_cluster& cluster_;
  /// When the cluster must have got over each fault.
  std::vector<duration> ends_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> cuts_;
  duration held_up_until_{};
  duration settled_at_{};
};

} // namespace troupe::test
