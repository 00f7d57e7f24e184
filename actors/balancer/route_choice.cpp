#include "actors/balancer/route_choice.hpp"
#include "messages/kv_room.hpp"
#include "messages/layer_coverage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <set>

namespace troupe {
namespace {

/// Surcharges that outweigh any real time: for each layer at another precision than the reply so
/// far, and far more for each step down in an instance's standing.
constexpr double other_precision_seconds = 1e4;
constexpr double standing_seconds = 1e8;

/// The most that every layer has cached somewhere, since a route's hit is its stages' shortest.
std::uint32_t shared_hit(const std::vector<cached_prefix>& hits, std::uint32_t layers) {
  std::vector<std::uint32_t> longest(layers);
  for (const cached_prefix& hit : hits)
    for (std::uint32_t layer = hit.layers.begin; layer < hit.layers.end; ++layer)
      longest[layer] = std::max(longest[layer], hit.tokens);
  return std::ranges::min(longest);
}

} // namespace

route_choice::route_choice(std::vector<member*> members, std::uint32_t layers, layer_table table,
                           const link_table& links, const link_bans& bans, instant now)
    : members_(std::move(members)), layers_(layers), table_(std::move(table)) {
  std::vector<const instance_record*> records;
  for (const member* span : members_) {
    records.push_back(&span->record);
    const instance_load& load = span->record.load;
    const double work = works_.emplace_back(table_.work(span->record.layers));
    fastest_ = {std::min(fastest_.step_seconds, load.step_seconds / work),
                std::min(fastest_.token_seconds, load.token_seconds / work)};
  }
  hops_ = hop_table(records, links);
  for (std::size_t one = 0; one < records.size(); ++one)
    for (std::size_t other = 0; other < one; ++other)
      if (bans.contains(records[one]->instance, records[other]->instance, now))
        hops_.cut(one, other);
}

std::string route_choice::describe_cuts() const {
  std::vector<span_offer> offers;
  std::set<std::string> pairs;
  for (std::size_t index = 0; index < members_.size(); ++index) {
    const instance_record& record = members_[index]->record;
    if (!record.serves_layers())
      continue;
    for (const span_offer& other : offers)
      if (hops_.is_cut(index, other.instance)) {
        const auto [first, second] =
            std::minmax(record.node_name, members_[other.instance]->record.node_name);
        pairs.insert(fmt::format("{} and {}", first, second));
      }
    offers.push_back({index, record.layers, record.layers});
  }
  if (pairs.empty() || !cheapest_route(std::move(offers), layers_, table_, hops_, 1).stages.empty())
    return {};
  return fmt::format("No route runs all the layers, since {} cannot reach each other{}.",
                     *pairs.begin(), pairs.size() > 1 ? ", among other pairs" : "");
}

/// Between spans of one speed, every cut has the same latency. Even stages keep them all busy, and
/// stay put, which matters since only sequences with the same layers share a batch or a prefix.
void route_choice::even_out(std::vector<priced_stage>& stages) const {
  const auto [fastest, slowest] =
      std::ranges::minmax(stages | std::views::transform([this](const priced_stage& part) {
                            const member& span = *members_[part.instance];
                            return span.record.load.step_seconds / works_[part.instance];
                          }));
  if (slowest > fastest * speed_noise)
    return;
  std::vector<std::uint32_t> latest_end(stages.size(), layers_);
  for (std::size_t i = stages.size() - 1; i-- > 0;)
    latest_end[i] = table_.last_cut_up_to(std::min(stages[i].offered.end, latest_end[i + 1] - 1));
  for (std::size_t i = 0; i + 1 < stages.size(); ++i) {
    const std::uint32_t begin = stages[i].layers.begin;
    const double share = table_.work({begin, layers_}) / static_cast<double>(stages.size() - i);
    std::uint32_t end = table_.first_cut_from(std::max(begin + 1, stages[i + 1].offered.begin));
    for (double work = table_.work({begin, end}); end < latest_end[i];) {
      const std::uint32_t next = table_.first_cut_from(end + 1);
      const double more = table_.work({end, next});
      if (work + more / 2 > share)
        break;
      work += more;
      end = next;
    }
    stages[i].layers.end = stages[i + 1].layers.begin = end;
  }
}

/// The time for which a prompt would take the route's slowest link.
double route_choice::crossing_seconds(const std::vector<priced_stage>& stages,
                                      std::uint32_t rows) const {
  double slowest = 0;
  for (std::size_t i = 1; i < stages.size(); ++i)
    slowest = std::max(slowest, hops_.row_seconds(stages[i - 1].instance, stages[i].instance));
  return rows * slowest;
}

span_offer route_choice::price(std::size_t index, const lease_request& request,
                               std::uint32_t cached) const {
  const member& span = *members_[index];
  const instance_record& record = span.record;
  const double work = works_[index];
  step_cost cost =
      settled_cost(record.load, {fastest_.step_seconds * work, fastest_.token_seconds * work});
  // Sequences that use only some of its layers weigh less on it.
  const double held = record.layers.end - record.layers.begin;
  cost.token_seconds *= (span.own.layers / held + span.others.sequences + 1) /
                        (span.own.leases + span.others.sequences + 1);
  const backlog ahead = span.work();
  const double work_seconds = predict_finish(record, cost, ahead, request, cached).price / work;
  // Waiting for memory holds up the whole route, however few layers it runs here.
  const bool has_room = std::max(record.load.kv_used_tokens, span.own.expected_tokens) +
                            kv_tokens_of(record, expected_length(request)) <=
                        record.generator().kv_total_tokens;
  return {.instance = index,
          .held = record.layers,
          .layers = record.layers,
          .fixed_seconds = has_room ? 0 : work_seconds * table_.work({0, layers_}),
          .work_seconds = work_seconds,
          .takes_stages = record.generator().takes_stages,
          // The link is priced like a stage, or it would be left with the longest queue.
          .rows = predict_finish(record, {.step_seconds = 0, .token_seconds = 1}, ahead, request,
                                 cached)
                      .price};
}

std::vector<route_choice::chosen_stage> route_choice::choose(const lease_request& request,
                                                             std::uint64_t node, instant now,
                                                             std::mt19937_64& random) const {
  std::vector<std::pair<std::size_t, standing>> usable;
  std::vector<layer_range> held;
  bool has_precision = false;
  for (std::size_t index = 0; index < members_.size(); ++index)
    if (const standing own = members_[index]->standing_for(request, node, now);
        own != standing::unusable) {
      usable.emplace_back(index, own);
      held.push_back(members_[index]->record.layers);
      has_precision = has_precision || members_[index]->record.precision == request.precision;
    }
  if (!missing_layers(std::move(held), layers_).empty())
    return {};

  std::vector<cached_prefix> hits;
  hits.reserve(usable.size());
  for (const auto& [index, own] : usable)
    hits.push_back(members_[index]->prefixes.longest(request.prefixes));
  const std::uint32_t hit = shared_hit(hits, layers_);

  std::vector<span_offer> offers;
  std::vector<span_offer> warm_offers;
  for (std::size_t i = 0; i < usable.size(); ++i) {
    const auto [index, own] = usable[i];
    span_offer& offer = offers.emplace_back(price(index, request, std::min(hits[i].tokens, hit)));
    // Breaks ties at random, so that front doors do not all pick the same.
    offer.work_seconds *= 1 + 1e-12 * static_cast<double>(random() % 1000000);
    offer.fixed_seconds += standing_seconds * static_cast<int>(own);
    if (has_precision && members_[index]->record.precision != request.precision)
      offer.work_seconds += other_precision_seconds;
    else if (own == standing::good && hit >= worthwhile_prefix &&
             hits[i].tokens + worthwhile_prefix > hit)
      warm_offers.emplace_back(offer).layers = hits[i].layers;
  }

  const double laps = std::max(request.reply_tokens, 1U);
  priced_route best = cheapest_route(std::move(offers), layers_, table_, hops_, laps);
  if (priced_route warm = cheapest_route(std::move(warm_offers), layers_, table_, hops_, laps);
      !warm.stages.empty() && warm.seconds <= best.seconds * too_busy)
    best = std::move(warm);
  // Prices count queues extra, which can make an idle route look cheap however slow its links.
  const double crossing = crossing_seconds(best.stages, request.prompt_tokens - hit);
  for (const auto& [index, own] : usable)
    if (const member& whole = *members_[index];
        own == standing::good && !whole.record.is_partial() &&
        (!has_precision || whole.record.precision == request.precision) &&
        predict_finish(whole.record, whole.record.load.cost(), whole.work(), request, 0).seconds <
            crossing)
      return {{members_[index], whole.record.layers}};
  if (best.stages.size() > 1)
    even_out(best.stages);
  std::vector<chosen_stage> stages;
  stages.reserve(best.stages.size());
  for (const priced_stage& part : best.stages)
    stages.push_back({members_[part.instance], part.layers});
  return stages;
}

} // namespace troupe
