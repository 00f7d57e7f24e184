#include "actors/balancer/balance_policy.hpp"

#include <algorithm>
#include <optional>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr double newest_weight = 0.1;
constexpr double initial_seconds_per_unit = 0.001;
constexpr duration shortest_ban = 1s;
constexpr duration longest_ban = 30s;

} // namespace

void balance_policy::pace::add(double seconds_per_unit) {
  sum += newest_weight * (seconds_per_unit - sum);
  weight += newest_weight * (1 - weight);
}

double balance_policy::pace::seconds_per_unit() const {
  return weight > 0 ? sum / weight : initial_seconds_per_unit;
}

balance_policy::balance_policy(std::string service, std::string fingerprint, layer_range layers,
                               std::uint64_t seed)
    : service_(std::move(service)), fingerprint_(std::move(fingerprint)), layers_(layers),
      random_(seed) {}

double balance_policy::lowest_clock() const {
  std::optional<double> lowest;
  for (const auto& [instance, known] : members_)
    if (known.announced)
      lowest = std::min(lowest.value_or(known.clock), known.clock);
  return lowest.value_or(0);
}

void balance_policy::refresh(const std::vector<instance_record>& records) {
  const double start = lowest_clock();
  member_map live;
  for (const instance_record& record : records) {
    if (record.id.service != service_ || record.fingerprint != fingerprint_ ||
        !record.layers.contains(layers_))
      continue;
    const auto known = members_.find(record.instance);
    member& kept = live[record.instance] = known != members_.end() ? known->second : member{};
    kept.clock = std::max(kept.clock, start);
    kept.announced = kept.announced || record.version > kept.version;
    kept.version = record.version;
    kept.context = record.context;
  }
  members_ = std::move(live);
}

void balance_policy::apply(const lease_changes& changes, instant now) {
  for (const lease_end& ending : changes.ends)
    end(ending, now);
  for (const lease_request& request : changes.requests)
    waiting_[request.lease] = request;
}

void balance_policy::end(const lease_end& ending, instant now) {
  waiting_.erase(ending.lease);
  const auto ended = leases_.extract(ending.lease);
  const auto holder = ended ? members_.find(ended.mapped().instance) : members_.end();
  if (holder == members_.end())
    return;
  member& used = holder->second;
  used.leases -= std::min(used.leases, 1U);
  if (ending.outcome == lease_outcome::success) {
    // Time that overlapping tasks shared is counted once.
    const instant from = std::max(ended.mapped().start, used.last_completion);
    used.speed.add(to_seconds(now - from) / std::max(ending.size, 1U));
    used.last_completion = now;
    used.failure_streak = 0;
    used.banned_until = {};
  } else if (ending.outcome == lease_outcome::failure && used.announced) {
    // One fault fails all of an instance's leases; only the first counts towards the streak.
    const unsigned doublings = std::min(used.failure_streak++, 5U);
    used.banned_until = now + std::min(shortest_ban * (1 << doublings), longest_ban);
    used.announced = false;
    used.speed = {};
  }
}

void balance_policy::drop_leases() {
  waiting_.clear();
  leases_.clear();
  for (auto& [instance, known] : members_)
    known.leases = 0;
}

balance_policy::member_map::iterator balance_policy::choose(const lease_request& request,
                                                            instant now) {
  auto best = members_.end();
  auto probe = members_.end();
  std::uint64_t ties = 0;
  for (auto place = members_.begin(); place != members_.end(); ++place) {
    const member& candidate = place->second;
    if (candidate.context < request.context)
      continue;
    if (candidate.is_banned(now)) {
      if (candidate.announced && candidate.leases == 0)
        probe = place;
    } else if (best == members_.end() || candidate.clock < best->second.clock) {
      best = place;
      ties = 1;
    } else if (candidate.clock == best->second.clock && random_() % ++ties == 0) {
      best = place;
    }
  }
  return best != members_.end() ? best : probe;
}

std::vector<lease_grant> balance_policy::grant(instant now) {
  std::vector<lease_grant> grants;
  for (auto place = waiting_.begin(); place != waiting_.end();) {
    const lease_request& request = place->second;
    const auto chosen = choose(request, now);
    if (chosen == members_.end()) {
      ++place;
      continue;
    }
    auto& [instance, used] = *chosen;
    used.clock += request.size * used.speed.seconds_per_unit();
    ++used.leases;
    leases_[request.lease] = {instance, now};
    grants.push_back({request.lease, {{instance, layers_}}});
    // A banned instance keeps up, so that it is not flooded when it comes back.
    for (auto& [other, known] : members_)
      if (known.is_banned(now))
        known.clock = std::max(known.clock, used.clock);
    place = waiting_.erase(place);
  }
  return grants;
}

std::vector<address> balance_policy::banned(instant now) const {
  std::vector<address> instances;
  for (const auto& [instance, known] : members_)
    if (known.is_banned(now))
      instances.push_back(instance);
  return instances;
}

} // namespace troupe
