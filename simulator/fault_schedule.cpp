#include "simulator/fault_schedule.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

namespace troupe {

using namespace std::chrono_literals;

fault_schedule::fault_schedule(const scenario& described, std::uint64_t seed) : random_(~seed) {
  std::uint64_t nodes = 0;
  for (const scenario_pool& pool : described.pools)
    nodes += pool.count;
  for (const fault& each : described.faults) {
    if (each.node && *each.node >= nodes)
      throw std::runtime_error(
          fmt::format("a fault names node {}, but the last node is {}", *each.node, nodes - 1));
    if (!each.at && each.every.value_or(0s) < 1ms)
      throw std::runtime_error("random faults must be at least 1 ms apart");
    due_.emplace(each.at ? *each.at : draw_wait(each), &each);
  }
}

/// Draws an exponential wait by hand, since the standard's distributions differ between libraries.
duration fault_schedule::draw_wait(const fault& recurring) {
  constexpr double longest_seconds = 1e9;
  const double uniform = std::ldexp(static_cast<double>(random_() >> 11), -53);
  return from_seconds(
      std::min(-std::log1p(-uniform) * to_seconds(*recurring.every), longest_seconds));
}

duration fault_schedule::next_time() const {
  return due_.empty() ? duration::max() : due_.begin()->first;
}

void fault_schedule::inflict_next(simulated_cluster& cluster) {
  const auto [time, next] = *due_.begin();
  due_.erase(due_.begin());
  cluster.run_until(time);
  if (next->node)
    cluster.inflict(*next, *next->node);
  else if (const auto living = cluster.living_nodes(); !living.empty())
    cluster.inflict(*next, living[random_() % living.size()]);
  if (!next->at)
    due_.emplace(time + draw_wait(*next), next);
}

void fault_schedule::idle_until(duration time) {
  for (const auto& [due, each] : std::exchange(due_, {})) {
    const duration matters_from = time - each->length - simulated_cluster::recovery_time;
    const bool idle = !each->at && each->kind != fault_kind::crash && due < matters_from;
    due_.emplace(idle ? matters_from + draw_wait(*each) : due, each);
  }
}

} // namespace troupe
