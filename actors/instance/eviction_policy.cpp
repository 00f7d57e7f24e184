#include "actors/instance/eviction_policy.hpp"

#include "actors/instance/page_tally.hpp"
#include "base/ensure.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace troupe {

/// The request with the latest turn gives way, unless one that has several sequences holds more.
job& eviction_policy::for_growth() const {
  struct giver {
    job* newest = nullptr;
    std::uint64_t pages = 0;
  };
  giver latest;
  giver largest;
  page_tally tally(limits_.groups);
  for (const auto& [turn, request] : shares_.holding()) {
    giver each;
    std::size_t running = 0;
    for (const auto& [id, holder] : request->holders)
      if (holder->transfer == transfer_side::none) {
        each = {holder, each.pages + tally.add(holder->chain)};
        ++running;
      }
    if (running > 0)
      latest = each;
    if (running > 1 && each.pages >= largest.pages)
      largest = each;
  }
  ensure(latest.newest != nullptr, "a sequence that grows is running");
  return largest.pages > latest.pages ? *largest.newest : *latest.newest;
}

job* eviction_policy::place_for(const job& newcomer) const {
  const share_table::share* largest = nullptr;
  std::uint32_t most = shares_.of(newcomer).places + 2;
  for (const auto& [turn, request] : shares_.holding())
    if (request->places >= most) {
      largest = request;
      most = request->places;
    }
  if (largest != nullptr)
    for (const auto& [id, holder] : std::views::reverse(largest->holders))
      if (holder->transfer != transfer_side::sending && loans_.partner_of(*holder) == 0)
        return holder;
  return nullptr;
}

eviction_policy::choice eviction_policy::for_share(const job& newcomer, std::uint32_t tokens,
                                                   job* displaced) const {
  struct holding {
    job* holder;
    /// Its own pages, and those of its request's older jobs. Shared pages count for the first.
    std::uint64_t pages;
    std::uint64_t before;
  };
  const share_table::share& own = shares_.of(newcomer);
  std::vector<job*> safe;
  std::vector<holding> others;
  std::uint64_t held = 0;
  page_tally tally(limits_.groups);
  for (const auto& [turn, request] : shares_.holding()) {
    std::uint64_t before = 0;
    for (const auto& [id, holder] : request->holders) {
      const std::uint64_t pages = tally.add(holder->chain);
      if (request == &own)
        safe.push_back(holder);
      else if (holder != displaced)
        others.push_back({holder, pages, before});
      before += pages;
    }
    held += request == &own ? before : 0;
  }
  held += tally.beyond(newcomer.chain);
  const std::uint64_t wanted = held + memory_.lacking(newcomer.chain, tokens, limits_.batch_tokens);
  const std::uint64_t expected =
      held + memory_.lacking(newcomer.chain, newcomer.with_reply(), limits_.batch_tokens);

  // A request gives up a sequence if it then still has as much as the newcomer's. Failing that, one
  // long sequence gives way to a short one.
  const auto is_surplus = [wanted](const holding& each) {
    return each.before > 0 && each.before >= wanted;
  };
  const auto is_long = [expected](const holding& each) {
    return each.pages >= short_ratio * expected && !each.holder->work.was_evicted &&
           each.holder->transfer == transfer_side::none;
  };
  std::ranges::stable_sort(others, {},
                           [&](const holding& each) { return is_surplus(each) ? each.before : 0; });
  // One that was evicted may only get its request going again, or two could trade pages for ever.
  const bool is_fresh = !newcomer.work.was_evicted;
  std::vector<job*> exposed;
  for (const holding& each : others) {
    const bool gives_way =
        is_surplus(each) ? is_fresh || own.holders.empty() : is_fresh && is_long(each);
    (gives_way ? exposed : safe).push_back(each.holder);
  }
  if (exposed.empty() && displaced == nullptr)
    return std::nullopt;
  choice chosen = make_room(newcomer, tokens, safe, exposed);
  if (chosen && displaced != nullptr)
    chosen->push_back(displaced);
  return chosen;
}

bool eviction_policy::is_overtaken(const job& waiting) const {
  return shares_.holding().upper_bound(shares_.of(waiting).turn) != shares_.holding().end();
}

eviction_policy::choice eviction_policy::for_turn(const job& waiting) const {
  const share_table::turn_number own = shares_.of(waiting).turn;
  std::vector<job*> safe;
  std::vector<job*> exposed;
  for (const auto& [turn, request] : shares_.holding())
    for (const auto& [id, holder] : request->holders)
      (turn <= own ? safe : exposed).push_back(holder);
  return make_room(waiting, waiting.target(), safe, exposed);
}

eviction_policy::choice eviction_policy::make_room(const job& waiting, std::uint32_t tokens,
                                                   std::span<job* const> safe,
                                                   std::span<job* const> exposed) const {
  page_tally tally(limits_.groups);
  std::uint64_t pages =
      tally.add(waiting.chain) + memory_.lacking(waiting.chain, tokens, limits_.batch_tokens);
  std::uint32_t places = 1;
  // The jobs that need no place of their own, because their partners in a loan have been kept.
  std::set<job_id> sharing{loans_.partner_of(waiting)};
  const auto keep = [&](const job* holder) {
    const std::uint64_t spare = holder->transfer == transfer_side::none ? memory_.block_pages() : 0;
    const std::uint32_t place =
        holder->transfer == transfer_side::sending || sharing.contains(holder->id) ? 0 : 1;
    if (places + place > limits_.batch_size ||
        pages + tally.beyond(holder->chain) + spare > limits_.pages)
      return false;
    places += place;
    sharing.insert(loans_.partner_of(*holder));
    pages += tally.add(holder->chain) + spare;
    return true;
  };
  if (pages > limits_.pages || !std::ranges::all_of(safe, keep))
    return std::nullopt;
  std::vector<job*> evicted;
  for (job* holder : exposed)
    if (!keep(holder))
      evicted.push_back(holder);
  return evicted;
}

} // namespace troupe
