#include "actors/placer/placement_policy.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe {
namespace {

using namespace std::chrono_literals;

/// Long enough for a claim to reach every node.
constexpr duration settling_time = 1500ms;
constexpr duration longest_choice = 10s;
constexpr duration look_period = 1s;
/// A node that restarts, or a speed that is off for a moment, moves nobody. Up to half as much
/// again is added at random, so that proposals seldom meet.
constexpr duration move_timeout = 8s;
constexpr duration longest_yield = 20s;
constexpr duration rest_after_failure = 10min;
/// Speeds are compared at this many sequences in a step.
constexpr double typical_batch = 16;

bool is_same_device(const instance_record& left, const instance_record& right) {
  return left.instance.node == right.instance.node &&
         left.id.coordinates.front() == right.id.coordinates.front();
}

/// Large devices choose first, and small ones fill in.
using turn = std::pair<std::int64_t, address>;

turn turn_of(const instance_record& record) {
  return {-std::accumulate(record.generator().span_limits.begin(),
                           record.generator().span_limits.end(), std::int64_t{0}),
          record.instance};
}

holder holder_of(const instance_record& record, const layer_table& table) {
  holder made{record.layers, {}, 0, record.state == instance_state::online};
  if (record.generator().span_limits.size() == record.generator().model_layers &&
      std::ranges::max(record.generator().span_limits) <= record.generator().model_layers)
    made.span_limits = record.generator().span_limits;
  if (const double seconds = record.load.cost().seconds_for(typical_batch) / typical_batch;
      seconds > 0)
    made.speed = table.work(record.layers) / seconds;
  return made;
}

/// The rows a second between two nodes. A link that has not been measured sets no limit.
double link_rate(std::uint64_t from, std::uint64_t to, std::uint32_t row_bytes,
                 const link_table& links) {
  if (links.is_cut(from, to))
    return 0;
  return row_bytes > 0 ? links.bytes_per_s(from, to).value_or(HUGE_VAL) / row_bytes : HUGE_VAL;
}

} // namespace

placement_policy::placement_policy(placement_task task, std::uint64_t seed, instant now)
    : task_(std::move(task)), random_(seed),
      phase_(task_.layers ? phase::loading : phase::choosing),
      claimed_(task_.layers.value_or(windows_of(task_.claim.generator().span_limits).front())),
      due_(now + settling_time), choose_by_(now + longest_choice), last_review_(now) {}

placement_policy::survey placement_policy::read(std::span<const instance_record> records) const {
  const instance_record& mine = task_.claim;
  survey seen;
  std::vector<const instance_record*> counted;
  for (const instance_record& record : records) {
    if (!record.is<generator_details>() || record.id.service != mine.id.service ||
        record.fingerprint != mine.fingerprint ||
        record.generator().model_layers != mine.generator().model_layers)
      continue;
    const bool serves = record.serves_layers();
    if (is_same_device(record, mine))
      seen.own = serves ? &record : seen.own;
    else if (serves || record.state == instance_state::joining)
      counted.push_back(&record);
  }
  const instance_record* self = seen.own != nullptr ? seen.own : &mine;
  counted.push_back(self);

  // Every node must see them in the same order.
  std::vector<std::pair<turn, const instance_record*>> ordered;
  ordered.reserve(counted.size());
  std::uint32_t row_bytes = 0; // A claim does not know it.
  for (const instance_record* record : counted) {
    ordered.emplace_back(turn_of(*record), record);
    row_bytes = std::max(row_bytes, record->generator().row_bytes);
  }
  std::ranges::sort(ordered);
  bool is_behind = true;
  for (const auto& [rank, record] : ordered) {
    holder& added = seen.holders.emplace_back(holder_of(*record, task_.table));
    for (const auto& [other_rank, other] : ordered)
      added.link_rates.push_back(
          link_rate(record->instance.node, other->instance.node, row_bytes, links_));
    if (record == self) {
      seen.self = seen.holders.size() - 1;
      is_behind = false;
    } else if (record->generator().claim == claim_phase::moving) {
      seen.other_moves = true;
    } else if (record->generator().claim == claim_phase::choosing &&
               !windows_of(added.span_limits).empty()) {
      added.layers = {};
      seen.choosers.push_back(record->instance);
      seen.must_yield = seen.must_yield || is_behind;
    }
  }
  return seen;
}

std::optional<layer_range> placement_policy::review(std::span<const instance_record> records,
                                                    std::size_t peers, instant now) {
  last_review_ = now;
  if (phase_ == phase::serving && now < due_)
    return std::nullopt;
  survey seen = read(records);
  if (phase_ == phase::choosing)
    return choose(std::move(seen), peers, now);
  if (phase_ == phase::proposing)
    return confirm_move(std::move(seen), now);
  if (phase_ == phase::serving)
    consider_moving(std::move(seen), now);
  else if (seen.own != nullptr && seen.own->instance != leaving_)
    // A device that could not load its new layers has gone back to its old ones.
    serve(now + (seen.own->layers == claimed_ ? look_period : rest_after_failure));
  return std::nullopt;
}

/// Waits until nobody new has appeared for a while, and then for its turn.
std::optional<layer_range> placement_policy::choose(survey seen, std::size_t peers, instant now) {
  const std::size_t known = seen_choosers_.size();
  seen_choosers_.insert(seen.choosers.begin(), seen.choosers.end());
  if (seen_choosers_.size() > known || peers > most_peers_ || (task_.expects_peers && peers == 0))
    due_ = std::min(now + settling_time, choose_by_);
  most_peers_ = std::max(most_peers_, peers);
  const bool has_no_choice = windows_of(task_.claim.generator().span_limits).size() == 1;
  const bool yields = seen.must_yield && now < choose_by_ + longest_choice;
  if (!has_no_choice && (now < due_ || yields))
    return std::nullopt;
  claimed_ = map_of(seen).choose(seen.self);
  phase_ = phase::loading;
  return claimed_;
}

/// Takes the holders out of `seen`.
layer_map placement_policy::map_of(survey& seen) const {
  return {std::move(seen.holders), task_.claim.generator().model_layers, task_.table};
}

void placement_policy::consider_moving(survey seen, instant now) {
  due_ = now + look_period;
  const instance_record* own = seen.own;
  const layer_map map = map_of(seen);
  const auto span = own != nullptr ? map.better_span(seen.self) : std::nullopt;
  if (!span)
    move_at_.reset();
  else if (!move_at_)
    move_at_ = now + move_timeout + move_timeout * static_cast<int>(random_() % 500) / 1000;
  if (!span || now < *move_at_ || seen.other_moves || !seen.choosers.empty()) {
    yields_until_ = now + longest_yield;
    return;
  }
  if (now < yields_until_ && map.is_outdone(seen.self))
    return;
  phase_ = phase::proposing;
  due_ = now + settling_time;
  claimed_ = *span;
  leaving_ = own->instance;
  const auto scale = static_cast<float>(task_.table.work(claimed_) / task_.table.work(own->layers));
  task_.claim.load = {.step_seconds = own->load.step_seconds * scale,
                      .token_seconds = own->load.token_seconds * scale,
                      .expert_share = own->load.expert_share,
                      .chosen_share = own->load.chosen_share};
}

/// Two that propose at once both withdraw.
std::optional<layer_range> placement_policy::confirm_move(survey seen, instant now) {
  if (now < due_ && !seen.other_moves)
    return std::nullopt;
  const bool is_free = seen.own != nullptr && !seen.other_moves && seen.choosers.empty();
  const auto span = is_free ? map_of(seen).better_span(seen.self) : std::nullopt;
  if (!span) {
    serve(now + look_period);
    return std::nullopt;
  }
  phase_ = phase::moving;
  claimed_ = *span;
  return claimed_;
}

void placement_policy::serve(instant next_look) {
  phase_ = phase::serving;
  due_ = next_look;
  move_at_.reset();
}

std::optional<instant> placement_policy::due() const {
  const bool waits = phase_ == phase::choosing || phase_ == phase::proposing;
  return waits && due_ > last_review_ ? std::optional(due_) : std::nullopt;
}

std::optional<instance_record> placement_policy::claim() const {
  if (phase_ == phase::serving)
    return std::nullopt;
  instance_record record = task_.claim;
  record.layers = claimed_;
  record.state = instance_state::joining;
  record.generator().claim = phase_ == phase::choosing  ? claim_phase::choosing
                             : phase_ == phase::loading ? claim_phase::loading
                                                        : claim_phase::moving;
  return record;
}

} // namespace troupe
