#include "actors/balancer/balance_policy.hpp"

#include "actors/balancer/transfer_cost.hpp"
#include "messages/kv_room.hpp"
#include "messages/layer_coverage.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

/// Nodes that have just joined, or have just lost each other, connect within this time.
constexpr duration connecting_time = std::chrono::seconds(10);
/// A guess, since upstream engines do not say how many tokens they can cache.
constexpr std::uint64_t upstream_cache_tokens = 1 << 20;

bool is_usable(const instance_record& record, const balanced_service& service) {
  if (record.id.service != service.name || record.fingerprint != service.fingerprint ||
      record.kind() != service.kind || record.state == instance_state::joining)
    return false;
  return service.kind != service_kind::generator || record.layers == service.layers ||
         (record.generator().takes_stages &&
          record.generator().model_layers == service.layers.end &&
          service.layers.contains(record.layers));
}

} // namespace

balance_policy::balance_policy(balanced_service service, const admission_settings& settings,
                               std::uint64_t node, std::uint64_t seed)
    : service_(std::move(service)), kind_(settings.balancer), node_(node), random_(seed),
      pools_(settings.prefill_queue_tokens) {}

void balance_policy::refresh(const std::vector<instance_record>& records, link_table links) {
  links_ = std::move(links);
  std::optional<double> lowest_clock;
  for (const auto& [instance, known] : members_)
    if (known.announced && known.record.state == instance_state::online &&
        !known.record.is_partial())
      lowest_clock = std::min(lowest_clock.value_or(known.clock), known.clock);

  routes_.reset();
  has_spans_ = has_pools_ = false;
  std::map<address, member> live;
  for (const instance_record& record : records) {
    if (!is_usable(record, service_))
      continue;
    member& kept = live[record.instance];
    if (auto known = members_.extract(record.instance))
      kept = std::move(known.mapped());
    else // It may have dropped out of one view only.
      for (const auto& [id, held] : leases_)
        for (const holding& part : held.holdings)
          kept.own.add(part.instance == record.instance ? part.share : commitment{}, 1);
    kept.clock = std::max(kept.clock, lowest_clock.value_or(0));
    if (service_.kind == service_kind::generator &&
        record.load.recent_prefixes != kept.record.load.recent_prefixes &&
        (kind_ == balancer_kind::earliest_finish || record.is_partial()))
      kept.prefixes.add_announced(record);
    if (service_.kind == service_kind::upstream &&
        record.load.recent_prefixes != kept.record.load.recent_prefixes)
      kept.prefixes.add(record.load.recent_prefixes, record.layers, upstream_cache_tokens);
    kept.update(record, node_);
    pools_.return_if_idle(kept);
    has_spans_ = has_spans_ || record.is_partial();
    has_pools_ =
        has_pools_ ||
        (service_.kind == service_kind::generator &&
         (kind_ == balancer_kind::mixed_pool || (kind_ == balancer_kind::earliest_finish &&
                                                 record.generator().role != instance_role::mixed)));
  }
  members_ = std::move(live);
  link_bans_.keep_among(members_);
}

void balance_policy::apply(const lease_changes& changes, instant now) {
  for (const lease_id id : changes.first_tokens)
    if (const auto held = leases_.find(id); held != leases_.end())
      note_first_token(held->second);
  for (const lease_id id : changes.transfers)
    if (const auto held = leases_.find(id);
        held != leases_.end() && held->second.has_decode_instance)
      note_transfer(held->second);
  for (const lease_end& ending : changes.ends)
    end(ending, now);
  for (const ban& fault : changes.bans)
    if (const auto culprit = members_.find(fault.instance); culprit != members_.end())
      culprit->second.fail(fault.reason, now);
  for (const lease_request& request : changes.requests)
    waiting_[request.lease] = request;
}

void balance_policy::set_share(holding& held, const commitment& share) {
  if (const auto holder = members_.find(held.instance); holder != members_.end()) {
    holder->second.own.add(held.share, -1);
    holder->second.own.add(share, 1);
    pools_.return_if_idle(holder->second);
  }
  held.share = share;
}

void balance_policy::note_first_token(lease& held) {
  for (holding& part : held.holdings) {
    commitment share = part.share;
    share.work.prompt_tokens = 0;
    share.work.reply_tokens /= 2; // From now on, half of a reply is taken to be left.
    share.tasks = held.has_decode_instance ? 0 : 1;
    set_share(part, share);
  }
}

void balance_policy::note_transfer(lease& held) {
  set_share(held.holdings.front(), {});
  commitment share = held.holdings.back().share;
  share.tasks = 1;
  set_share(held.holdings.back(), share);
}

void balance_policy::end(const lease_end& ending, instant now) {
  waiting_.erase(ending.lease);
  const auto ended = leases_.extract(ending.lease);
  if (!ended)
    return;
  lease& held = ended.mapped();
  const address culprit = ending.culprit.is_set() ? ending.culprit : held.holdings.front().instance;
  const bool blames_link = ending.outcome == lease_outcome::failure && ending.witness.is_set() &&
                           ending.witness.node != culprit.node;
  if (blames_link) {
    link_bans_.fail(ending.witness, culprit, now);
    routes_.reset();
  }
  address before = held.holdings.back().instance;
  for (holding& part : held.holdings) {
    set_share(part, {});
    if (ending.outcome == lease_outcome::success)
      link_bans_.succeed(std::exchange(before, part.instance), part.instance);
    const auto holder = members_.find(part.instance);
    if (holder == members_.end())
      continue;
    member& used = holder->second;
    if (ending.outcome == lease_outcome::failure && part.instance == culprit && !blames_link)
      used.fail(ending.reason, now);
    if (ending.outcome != lease_outcome::success)
      continue;
    used.failure_streak = 0;
    if (held.holdings.size() == 1) {
      // Time that overlapping tasks shared is counted once.
      const instant from = std::max(held.start, used.last_completion);
      used.pace.add(to_seconds(now - from) / std::max(ending.size, 1U));
      used.last_completion = now;
    }
  }
}

void balance_policy::drop_leases() {
  waiting_.clear();
  leases_.clear();
  for (auto& [instance, known] : members_)
    known.own = {};
}

std::pair<std::vector<member*>, standing>
balance_policy::whole_candidates(const lease_request& request, instant now) {
  // Among equals, a replay keeps its precision.
  std::pair best(standing::unusable, false);
  std::vector<member*> candidates;
  for (auto& [instance, candidate] : members_) {
    if (candidate.record.is_partial())
      continue;
    const std::pair own(candidate.standing_for(request, node_, now),
                        request.precision && *request.precision != candidate.record.precision);
    if (own < best)
      candidates.clear();
    best = std::min(best, own);
    if (own == best && own.first != standing::unusable)
      candidates.push_back(&candidate);
  }
  return {std::move(candidates), best.first};
}

route_choice& balance_policy::routes(instant now) {
  if (routes_)
    return *routes_;
  std::vector<member*> generators;
  generators.reserve(members_.size());
  for (auto& [instance, known] : members_)
    generators.push_back(&known);
  return routes_.emplace(std::move(generators), service_.layers.end, service_.table, links_,
                         link_bans_, now);
}

/// Splitwise's own rule knows nothing of bandwidth.
bool balance_policy::can_send(const member& sender, const member& receiver,
                              const lease_request& request, instant now) const {
  const address from = sender.record.instance;
  const address to = receiver.record.instance;
  return !links_.is_cut(from.node, to.node) && !link_bans_.contains(from, to, now) &&
         (kind_ == balancer_kind::mixed_pool ||
          is_worth_sending(sender, receiver, request.prompt_tokens, links_));
}

std::optional<lease_grant> balance_policy::try_grant(const lease_request& request, instant now) {
  const auto [candidates, best] = whole_candidates(request, now);
  const bool weighs_routes = kind_ == balancer_kind::earliest_finish && !has_pools_;
  if (has_spans_ && (weighs_routes || best != standing::good))
    if (const auto stages = routes(now).choose(request, node_, now, random_); stages.size() > 1)
      return start(stages, request, now);
  if (candidates.empty())
    return std::nullopt;
  route_choice::chosen_stage whole{nullptr, service_.layers};
  const auto will_do = [&](const member& sender, const member& receiver) {
    return can_send(sender, receiver, request, now);
  };
  if (const auto sides = has_pools_ ? pools_.choose(candidates, request, will_do) : std::nullopt) {
    if (sides->decode != sides->prefill)
      return start(*sides, request, now);
    whole.holder = sides->prefill;
  } else {
    whole.holder = choose(candidates, request);
    if (kind_ == balancer_kind::virtual_time)
      advance_clock(*whole.holder, request, now);
  }
  return start({&whole, 1}, request, now);
}

lease_grant balance_policy::start(std::span<const route_choice::chosen_stage> stages,
                                  const lease_request& request, instant now) {
  const bool uses_prefixes =
      !is_batched(service_.kind) &&
      ((kind_ == balancer_kind::earliest_finish && !has_pools_) || stages.size() > 1);
  std::uint32_t cached = uses_prefixes ? request.prompt_tokens : 0;
  for (const auto& [holder, layers] : stages)
    cached = std::min(cached, holder->prefixes.cached_tokens(request.prefixes, layers));

  lease& held = leases_[request.lease] = {now};
  lease_grant granted{request.lease, {}, {}, stages.front().holder->record.precision};
  granted.engine = stages.front().holder->engine();
  for (const auto& [holder, layers] : stages) {
    const instance_record& record = holder->record;
    set_share(held.holdings.emplace_back(record.instance),
              {.work = {node_, 1, request.prompt_tokens - cached, request.reply_tokens},
               .leases = 1,
               .layers = layers.end - layers.begin,
               .expected_tokens = kv_tokens_of(record, expected_length(request)),
               .booked_tokens = kv_tokens_of(record, longest_length(request)),
               .tasks = 2,
               .transfer_bytes = request.batch_bytes});
    if (uses_prefixes)
      holder->prefixes.add(request.prefixes, layers,
                           record.is<upstream_details>() ? upstream_cache_tokens
                                                         : record.generator().kv_total_tokens);
    granted.stages.push_back({record.instance, layers});
    if (record.precision != granted.precision)
      granted.precision = "mixed";
  }
  return granted;
}

lease_grant balance_policy::start(mixed_pool::sides sides, const lease_request& request,
                                  instant now) {
  const instance_record& first = sides.prefill->record;
  const address decode_instance = sides.decode->record.instance;
  lease& held = leases_[request.lease] = {now, {{first.instance}, {decode_instance}}, true};
  set_share(held.holdings.front(),
            {.work = {node_, 0, request.prompt_tokens, 0},
             .leases = 1,
             .booked_tokens = kv_tokens_of(first, std::uint64_t{request.prompt_tokens} + 1),
             .tasks = 1,
             .transfer_bytes = transfer_bytes_of(first, request.prompt_tokens)});
  set_share(held.holdings.back(),
            {.work = {node_, 1, 0, request.reply_tokens},
             .leases = 1,
             .booked_tokens = kv_tokens_of(sides.decode->record, longest_length(request))});
  return {request.lease, {{first.instance, service_.layers}}, decode_instance, first.precision};
}

std::vector<lease_grant> balance_policy::grant(instant now) {
  std::vector<lease_grant> grants;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (std::optional<lease_grant> granted = try_grant(next->second, now)) {
      grants.push_back(std::move(*granted));
      next = waiting_.erase(next);
    } else {
      ++next;
    }
  }
  return grants;
}

service_capacity balance_policy::capacity(instant now) {
  service_capacity offered;
  bool any = false;
  std::vector<layer_range> serving;
  for (const auto& [instance, known] : members_) {
    const instance_record& record = known.record;
    if (record.state == instance_state::online && !known.is_banned(now)) {
      serving.push_back(record.layers);
      offered.instances += record.is_partial() ? 0 : 1;
    }
    if (record.is_partial())
      continue;
    if (const auto* batcher = std::get_if<batcher_details>(&record.details)) {
      batch_terms& terms = offered.terms;
      if (!any)
        terms = batcher->terms;
      terms.max_items = std::min(terms.max_items, batcher->terms.max_items);
      terms.max_cost = std::min(terms.max_cost, batcher->terms.max_cost);
    }
    any = true;
  }
  if (has_spans_) {
    offered.shortage = describe_missing(missing_layers(std::move(serving), service_.layers.end));
    any = any || offered.shortage.empty();
  }
  const std::string cuts =
      has_spans_ && offered.shortage.empty() ? routes(now).describe_cuts() : "";
  severed_since_ = cuts.empty() ? std::nullopt : std::optional(severed_since_.value_or(now));
  offered.is_severed = severed_since_ && now >= *severed_since_ + connecting_time;
  offered.shortage += cuts;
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
