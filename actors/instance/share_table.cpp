#include "actors/instance/share_table.hpp"

#include "actors/instance/place_loans.hpp"

#include <algorithm>

namespace troupe {

/// A request's other sequences are taken to be as large as its next.
std::optional<share_table::borrower_key> share_table::key_to_borrow(const share& waiting) {
  const job& next = *waiting.waiting.begin()->second;
  const std::uint64_t sequences = waiting.waiting.size();
  const std::uint64_t reply = sequences * (next.work.end - next.work.prompt_tokens);
  if (waiting.places > 0 || reply > place_loans::short_reply ||
      sequences * next.work.prompt_tokens > place_loans::short_prompt)
    return std::nullopt;
  return borrower_key{reply, waiting.turn};
}

void share_table::list(const share& listed) {
  if (!listed.holders.empty())
    holding_[listed.turn] = &listed;
  if (listed.waiting.empty())
    return;
  job* next = listed.waiting.begin()->second;
  by_turn_[{listed.places, listed.turn}] = next;
  if (!next->work.was_evicted)
    by_size_[{listed.places, next->with_reply(), listed.turn}] = next;
  if (const auto key = key_to_borrow(listed))
    borrowers_[*key] = next;
}

/// A job gains no tokens while it waits, so its keys are as they were listed.
void share_table::unlist(const share& listed) {
  holding_.erase(listed.turn);
  const auto next = by_turn_.extract({listed.places, listed.turn});
  if (!next)
    return;
  by_size_.erase({listed.places, next.mapped()->with_reply(), listed.turn});
  if (const auto key = key_to_borrow(listed))
    borrowers_.erase(*key);
}

void share_table::set_turn(share& moved, turn_number turn) {
  unlist(moved);
  moved.turn = turn;
  list(moved);
}

void share_table::set(job& moved, job_standing standing) {
  share& own = shares_[owner_of(moved)];
  const bool is_new = own.standings.empty();
  if (is_new)
    own.turn = {++last_turn_, 0};
  unlist(own);
  if (std::exchange(own.standings[moved.id], standing) == job_standing::placed)
    --own.places;
  if (standing == job_standing::placed)
    ++own.places;
  own.waiting.erase(moved.id);
  own.holders.erase(moved.id);
  if (standing != job_standing::aside)
    (standing == job_standing::waiting ? own.waiting : own.holders)[moved.id] = &moved;
  list(own);
  if (is_new && moved.work.was_evicted)
    move_up(moved);
}

void share_table::remove(job& ended) {
  set(ended, job_standing::aside);
  share& own = shares_.at(owner_of(ended));
  own.standings.erase(ended.id);
  if (own.standings.empty())
    shares_.erase(owner_of(ended));
  else if (ended.answered)
    set_turn(own, {++last_turn_, 0});
}

/// None moves up behind one that has moved up, or an endless chain of them could starve the rest.
void share_table::move_up(const job& member) {
  const auto first = std::ranges::find_if(
      by_turn_, [](const auto& each) { return each.first.second.second == 0; });
  share& own = shares_.at(owner_of(member));
  if (first == by_turn_.end())
    return;
  if (const auto [places, turn] = first->first; places == 0 && turn.first < own.turn.first)
    set_turn(own, {turn.first, ++last_turn_});
}

job* share_table::shortest(std::uint32_t places) const {
  const auto found = by_size_.lower_bound({places, 0, {}});
  return found == by_size_.end() ? nullptr : found->second;
}

} // namespace troupe
