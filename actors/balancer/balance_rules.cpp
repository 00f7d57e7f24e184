// How each kind of balancer picks one among whole instances.

#include "actors/balancer/balance_policy.hpp"
#include "actors/balancer/transfer_cost.hpp"

#include <algorithm>

namespace troupe {
namespace {

constexpr double initial_seconds_per_unit = 0.001;

/// An upstream engine's slots are hidden, so only its share of the requests can show a queue.
/// Without this, one long system prompt would draw every conversation to one engine.
bool is_crowded(const member& engine, std::uint32_t fewest_requests) {
  return engine.work().sequences > fewest_requests * too_busy + 1;
}

} // namespace

member* balance_policy::choose(const std::vector<member*>& candidates,
                               const lease_request& request) {
  if (kind_ == balancer_kind::round_robin)
    return next_in_turn(candidates);
  if (kind_ == balancer_kind::earliest_finish)
    return finishing_first(candidates, request);
  if (kind_ != balancer_kind::virtual_time)
    return std::ranges::min(candidates, {}, [](const member* each) {
      return std::pair(each->load(), each->list_order());
    });
  std::vector<double> clocks(candidates.size());
  std::ranges::transform(candidates, clocks.begin(), &member::clock);
  return lowest(candidates, clocks);
}

/// Breaks ties at random.
member* balance_policy::lowest(const std::vector<member*>& candidates,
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

member* balance_policy::next_in_turn(const std::vector<member*>& candidates) {
  member* next = std::ranges::min(candidates, {}, [this](const member* each) {
    return std::pair(each->list_order() <= last_in_turn_, each->list_order());
  });
  last_in_turn_ = next->list_order();
  return next;
}

/// An instance that has not been measured is taken to be as fast as the fastest, so that it is
/// tried.
double balance_policy::pace_of(const member& candidate) const {
  std::optional<double> pace = candidate.pace.seconds_per_unit();
  if (pace)
    return *pace;
  for (const auto& [instance, other] : members_)
    if (const auto known = other.pace.seconds_per_unit())
      pace = std::min(pace.value_or(*known), *known);
  return pace.value_or(initial_seconds_per_unit);
}

member* balance_policy::finishing_first(const std::vector<member*>& candidates,
                                        const lease_request& request) {
  if (candidates.size() == 1)
    return candidates.front();
  step_cost fastest{HUGE_VAL, HUGE_VAL};
  std::uint32_t fewest_requests = UINT32_MAX;
  for (const member* candidate : candidates) {
    fastest = {std::min<double>(fastest.step_seconds, candidate->record.load.step_seconds),
               std::min<double>(fastest.token_seconds, candidate->record.load.token_seconds)};
    fewest_requests = std::min(fewest_requests, candidate->work().sequences);
  }
  std::vector<double> finishes;
  std::vector<std::uint32_t> cached;
  for (const member* candidate : candidates) {
    const backlog ahead = candidate->work();
    cached.push_back(candidate->prefixes.cached_tokens(request.prefixes, candidate->record.layers));
    if (service_.kind == service_kind::upstream && is_crowded(*candidate, fewest_requests))
      cached.back() = 0;
    const std::uint64_t tokens =
        ahead.prompt_tokens + ahead.reply_tokens + request.prompt_tokens + request.reply_tokens;
    finishes.push_back(
        is_batched(service_.kind) ? predict_batch_finish(*candidate, request.prompt_tokens,
                                                         request.batch_bytes, node_, links_)
        : service_.kind == service_kind::upstream
            ? static_cast<double>(tokens - cached.back()) * pace_of(*candidate)
            : predict_finish(candidate->record, settled_cost(candidate->record.load, fastest),
                             ahead, request, cached.back())
                  .price);
  }
  const double earliest = std::ranges::min(finishes);
  const std::uint32_t longest = std::ranges::max(cached);
  for (std::size_t i = 0; i < candidates.size(); ++i)
    if (cached[i] + worthwhile_prefix <= longest)
      finishes[i] = std::max(finishes[i], earliest * too_busy) + finishes[i] * 1e-6;
  return lowest(candidates, finishes);
}

void balance_policy::advance_clock(member& chosen, const lease_request& request, instant now) {
  // One that is out of use keeps up, so that it is not flooded when it comes back.
  for (auto& [instance, other] : members_)
    if (other.is_banned(now) || other.record.state != instance_state::online)
      other.clock = std::max(other.clock, chosen.clock);
  double seconds = (request.prompt_tokens + request.reply_tokens) * pace_of(chosen);
  // Timed with a near-empty batch, a fast instance would look no faster than a slow, full one.
  if (const instance_record& record = chosen.record; service_.kind != service_kind::upstream) {
    const step_cost cost = record.load.cost();
    const double when_full =
        request.prompt_tokens * cost.prompt_token_seconds() +
        request.reply_tokens * cost.seconds_for(record.batch_size) / record.batch_size;
    seconds = chosen.pace.seconds_per_unit() ? std::min(seconds, when_full) : when_full;
  }
  chosen.clock += seconds;
}

} // namespace troupe
