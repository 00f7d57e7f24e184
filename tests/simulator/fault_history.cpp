#include "tests/simulator/fault_history.hpp"

#include "actors/link/membership.hpp"
#include "tests/simulator/random_scenario.hpp"

#include <algorithm>

namespace troupe::test {

void fault_history::note(duration over, bool holds_up) {
  ends_.push_back(over + settling_time);
  settled_at_ = std::max(settled_at_, ends_.back());
  held_up_until_ = std::max(held_up_until_, holds_up ? over : cluster_.now());
}

void fault_history::note_lasting_cut(std::uint32_t one, std::uint32_t other) {
  cuts_.insert(std::minmax(one, other));
  note(cluster_.now() + membership::silence_limit + membership::tick_period, true);
}

void fault_history::note_healing() {
  if (!cuts_.empty())
    settled_at_ = std::max(settled_at_, cluster_.now() + settling_time);
  cuts_.clear();
}

duration fault_history::settled_at() const {
  const duration slowed = cluster_.slowed_until();
  return slowed > duration::zero() ? std::max(settled_at_, slowed + settling_time) : settled_at_;
}

std::size_t fault_history::faults_since(duration time) const {
  return std::ranges::count_if(ends_, [time](duration end) { return end >= time; });
}

bool fault_history::is_cut(std::uint32_t one, std::uint32_t other) const {
  return cuts_.contains(std::minmax(one, other));
}

bool fault_history::reaches(std::uint32_t door, std::uint32_t machine) const {
  return cluster_.is_alive(machine) && !is_cut(plan_.machines() + door, machine);
}

bool fault_history::closes_ring(std::span<const holder> holders, const holder& first,
                                const holder& last) const {
  if (last.layers.end == scripted_layers)
    return !is_cut(last.node, first.node);
  return std::ranges::any_of(holders, [&](const holder& next) {
    return next.layers.begin <= last.layers.end && last.layers.end < next.layers.end &&
           !is_cut(last.node, next.node) && closes_ring(holders, first, next);
  });
}

bool fault_history::has_route(std::uint32_t door, std::size_t context) const {
  std::vector<holder> holders;
  for (const std::uint32_t node : cluster_.living_nodes())
    if (const auto layers = cluster_.layers_of(node);
        layers && reaches(door, node) && context_of(plan_.pool_of(node)) >= context)
      holders.push_back({node, *layers});
  return std::ranges::any_of(holders, [&](const holder& first) {
    return first.layers.begin == 0 && closes_ring(holders, first, first);
  });
}

} // namespace troupe::test
