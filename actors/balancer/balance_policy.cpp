#include "actors/balancer/balance_policy.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr double initial_seconds_per_unit = 0.001;
constexpr duration shortest_ban = 1s;
constexpr duration longest_ban = 30s;
/// A conversation stays where this many more of its tokens are cached, unless it would then take
/// `too_busy` times as long. Predictions alone are too noisy to keep a short one in place.
constexpr std::uint32_t worthwhile_prefix = 32;
constexpr double too_busy = 1.5;

void add(backlog& total, const backlog& part) {
  total.sequences += part.sequences;
  total.prompt_tokens += part.prompt_tokens;
  total.reply_tokens += part.reply_tokens;
}

void subtract(backlog& total, const backlog& part) {
  total.sequences -= part.sequences;
  total.prompt_tokens -= part.prompt_tokens;
  total.reply_tokens -= part.reply_tokens;
}

auto list_place(const instance_record& record) {
  return std::tie(record.node_name, record.id, record.instance);
}

} // namespace

balance_policy::balance_policy(balanced_service service, balancer_kind kind, std::uint64_t node,
                               std::uint64_t seed)
    : service_(std::move(service)), kind_(kind), node_(node), random_(seed) {}

void balance_policy::refresh(const std::vector<instance_record>& records) {
  std::optional<double> lowest_clock;
  for (const auto& [instance, known] : members_)
    if (known.announced && known.record.state == instance_state::online)
      lowest_clock = std::min(lowest_clock.value_or(known.clock), known.clock);

  std::map<address, member> live;
  for (const instance_record& record : records) {
    if (record.id.service != service_.name || record.fingerprint != service_.fingerprint ||
        record.state == instance_state::joining ||
        (record.kind == instance_kind::generator && record.layers != service_.layers))
      continue;
    member& kept = live[record.instance];
    if (auto known = members_.extract(record.instance))
      kept = std::move(known.mapped());
    else // It may have dropped out of one view only.
      for (const auto& [id, held] : leases_)
        add(kept.own, held.instance == record.instance ? held.work : backlog{});
    kept.clock = std::max(kept.clock, lowest_clock.value_or(0));
    kept.announced = kept.announced || record.version > kept.record.version;
    if (kind_ == balancer_kind::earliest_finish &&
        record.load.recent_prefixes != kept.record.load.recent_prefixes)
      kept.prefixes.add(record.load.recent_prefixes, record.kv_total_tokens);
    kept.record = record;
  }
  members_ = std::move(live);
}

void balance_policy::apply(const lease_changes& changes, instant now) {
  // From then on, half of a reply is taken to be left.
  for (const lease_id id : changes.first_tokens)
    if (const auto held = leases_.find(id); held != leases_.end())
      set_work(held->second, {node_, 1, 0, held->second.work.reply_tokens / 2});
  for (const lease_end& ending : changes.ends)
    end(ending, now);
  for (const lease_request& request : changes.requests)
    waiting_[request.lease] = request;
}

void balance_policy::set_work(lease& held, const backlog& work) {
  if (const auto holder = members_.find(held.instance); holder != members_.end()) {
    subtract(holder->second.own, held.work);
    add(holder->second.own, work);
  }
  held.work = work;
}

void balance_policy::end(const lease_end& ending, instant now) {
  waiting_.erase(ending.lease);
  const auto ended = leases_.extract(ending.lease);
  const auto holder = ended ? members_.find(ended.mapped().instance) : members_.end();
  if (holder == members_.end())
    return;
  set_work(ended.mapped(), {});
  member& used = holder->second;
  if (ending.outcome == lease_outcome::success) {
    // Time that overlapping tasks shared is counted once.
    const instant from = std::max(ended.mapped().start, used.last_completion);
    used.pace.add(to_seconds(now - from) / std::max(ending.size, 1U));
    used.last_completion = now;
    used.failure_streak = 0;
  } else if (ending.outcome == lease_outcome::failure && used.announced) {
    // One fault fails all of an instance's leases; only the first counts towards the streak.
    const unsigned doublings = std::min(used.failure_streak++, 5U);
    used.banned_until = now + std::min(shortest_ban * (1 << doublings), longest_ban);
    used.announced = false;
    used.last_failure = ending.reason;
    used.pace = {};
    used.prefixes = {};
  }
}

void balance_policy::drop_leases() {
  waiting_.clear();
  leases_.clear();
  for (auto& [instance, known] : members_)
    known.own = {};
}

balance_policy::standing balance_policy::standing_of(const member& candidate,
                                                     const lease_request& request,
                                                     instant now) const {
  const instance_record& record = candidate.record;
  if (record.state == instance_state::failing ||
      (record.context != 0 && record.context < request.context))
    return standing::unusable;
  if (candidate.is_banned(now))
    return candidate.announced && candidate.own.sequences == 0 &&
                   record.state == instance_state::online
               ? standing::probed
               : standing::unusable;
  // A draining node still owes answers to the requests that it has admitted.
  if (record.state == instance_state::draining)
    return record.instance.node == node_ ? standing::draining_here : standing::unusable;
  return std::ranges::count(request.avoid, record.instance) > 0 ? standing::full : standing::good;
}

balance_policy::member* balance_policy::choose(const lease_request& request, instant now) {
  standing best = standing::unusable;
  std::vector<member*> candidates;
  for (auto& [instance, candidate] : members_) {
    const standing own = standing_of(candidate, request, now);
    if (own < best)
      candidates.clear();
    best = std::min(best, own);
    if (own == best)
      candidates.push_back(&candidate);
  }
  if (best == standing::unusable)
    return nullptr;
  if (kind_ == balancer_kind::round_robin)
    return next_in_turn(candidates);
  if (kind_ == balancer_kind::least_tokens)
    return least_loaded(candidates);
  if (kind_ == balancer_kind::earliest_finish)
    return finishing_first(candidates, request);
  std::vector<double> clocks(candidates.size());
  std::ranges::transform(candidates, clocks.begin(), &member::clock);
  return lowest(candidates, clocks);
}

/// Breaks ties at random.
balance_policy::member* balance_policy::lowest(const std::vector<member*>& candidates,
                                               const std::vector<double>& scores) {
  std::size_t best = 0;
  std::uint64_t ties = 1;
  for (std::size_t i = 1; i < scores.size(); ++i) {
    if (scores[i] < scores[best])
      ties = 0;
    if (scores[i] <= scores[best] && random_() % ++ties == 0)
      best = i;
  }
  return candidates[best];
}

balance_policy::member* balance_policy::next_in_turn(const std::vector<member*>& candidates) {
  member* next = std::ranges::min(candidates, {}, [this](const member* each) {
    return std::pair(list_place(each->record) <= last_in_turn_, list_place(each->record));
  });
  last_in_turn_ = list_place(next->record);
  return next;
}

backlog balance_policy::backlog_of(const member& candidate) const {
  backlog all = candidate.own;
  for (const backlog& announced : candidate.record.load.backlogs)
    add(all, announced.node != node_ ? announced : backlog{});
  return all;
}

/// A prompt weighs its tokens until it is done, and a reply weighs 1.
balance_policy::member* balance_policy::least_loaded(const std::vector<member*>& candidates) const {
  return std::ranges::min(candidates, {}, [this](const member* each) {
    const backlog work = backlog_of(*each);
    return std::pair(work.prompt_tokens + work.sequences, list_place(each->record));
  });
}

/// One that has not been measured is taken to be as fast as the fastest, so that it is tried.
double balance_policy::pace_of(const member& candidate) const {
  std::optional<double> pace = candidate.pace.seconds_per_unit();
  if (pace)
    return *pace;
  for (const auto& [instance, other] : members_)
    if (const auto known = other.pace.seconds_per_unit())
      pace = std::min(pace.value_or(*known), *known);
  return pace.value_or(initial_seconds_per_unit);
}

balance_policy::member* balance_policy::finishing_first(const std::vector<member*>& candidates,
                                                        const lease_request& request) {
  if (candidates.size() == 1)
    return candidates.front();
  step_cost fastest{HUGE_VAL, HUGE_VAL};
  for (const member* candidate : candidates)
    fastest = {std::min<double>(fastest.step_seconds, candidate->record.load.step_seconds),
               std::min<double>(fastest.token_seconds, candidate->record.load.token_seconds)};
  std::vector<double> finishes;
  std::vector<std::uint32_t> cached;
  for (const member* candidate : candidates) {
    const backlog ahead = backlog_of(*candidate);
    cached.push_back(candidate->prefixes.cached_tokens(request.prefixes));
    const std::uint64_t tokens =
        ahead.prompt_tokens + ahead.reply_tokens + request.prompt_tokens + request.reply_tokens;
    const instance_load& load = candidate->record.load;
    finishes.push_back(candidate->record.kind == instance_kind::batcher
                           ? (ahead.sequences + 1) * double{load.step_seconds} +
                                 static_cast<double>(tokens) * load.token_seconds
                       : candidate->record.is_upstream()
                           ? static_cast<double>(tokens) * pace_of(*candidate)
                           : predict_finish(candidate->record,
                                            settled_cost(candidate->record.load, fastest), ahead,
                                            request, cached.back()));
  }
  const double earliest = std::ranges::min(finishes);
  const std::uint32_t longest = std::ranges::max(cached);
  for (std::size_t i = 0; i < candidates.size(); ++i)
    if (cached[i] + worthwhile_prefix <= longest)
      finishes[i] = std::max(finishes[i], earliest * too_busy) + finishes[i] * 1e-6;
  return lowest(candidates, finishes);
}

void balance_policy::start(member& chosen, const lease_request& request, instant now) {
  const std::uint32_t cached = chosen.prefixes.cached_tokens(request.prefixes);
  lease& held = leases_[request.lease] = {chosen.record.instance, now};
  set_work(held, {node_, 1, request.prompt_tokens - cached, request.reply_tokens});
  if (kind_ == balancer_kind::earliest_finish)
    chosen.prefixes.add(request.prefixes, chosen.record.kv_total_tokens);
  // One that is out of use keeps up, so that it is not flooded when it comes back.
  for (auto& [instance, other] : members_)
    if (other.is_banned(now) || other.record.state != instance_state::online)
      other.clock = std::max(other.clock, chosen.clock);
  double seconds = (request.prompt_tokens + request.reply_tokens) * pace_of(chosen);
  // Timed with a near-empty batch, a fast instance would look no faster than a slow, full one.
  if (const instance_record& record = chosen.record; !record.is_upstream()) {
    const double token_seconds = record.load.token_seconds;
    const double step_share = double{record.load.step_seconds} / record.batch_size;
    const double when_full =
        request.prompt_tokens * token_seconds + request.reply_tokens * (step_share + token_seconds);
    seconds = chosen.pace.seconds_per_unit() ? std::min(seconds, when_full) : when_full;
  }
  chosen.clock += seconds;
}

std::vector<lease_grant> balance_policy::grant(instant now) {
  std::vector<lease_grant> grants;
  for (auto place = waiting_.begin(); place != waiting_.end();) {
    member* chosen = choose(place->second, now);
    if (chosen == nullptr) {
      ++place;
      continue;
    }
    start(*chosen, place->second, now);
    grants.push_back(
        {place->first, {{chosen->record.instance, service_.layers}}, {}, chosen->record.precision});
    place = waiting_.erase(place);
  }
  return grants;
}

service_capacity balance_policy::capacity(instant now) const {
  service_capacity offered;
  bool any = false;
  for (const auto& [instance, known] : members_) {
    offered.instances += standing_of(known, {}, now) == standing::good ? 1 : 0;
    const batch_terms& own = known.record.terms;
    batch_terms& terms = offered.terms;
    if (!std::exchange(any, true))
      terms = own;
    terms.max_items = std::min(terms.max_items, own.max_items);
    terms.max_cost = std::min(terms.max_cost, own.max_cost);
  }
  offered.instances = std::max(offered.instances, any ? 1U : 0U);
  return offered;
}

std::vector<ban> balance_policy::bans(instant now) const {
  std::vector<ban> current;
  for (const auto& [instance, known] : members_)
    if (known.is_banned(now))
      current.push_back({instance, known.last_failure});
  return current;
}

} // namespace troupe
