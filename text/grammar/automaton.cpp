#include "text/grammar/automaton.hpp"

#include <algorithm>
#include <utility>

namespace troupe::shaping {
namespace {

/// The steps allowed for one token. A step is about ten nanoseconds, or sixteen bytes.
constexpr std::size_t step_allowance = 4'000'000;
constexpr std::size_t bytes_per_step = 16;
/// What a state takes beside its items.
constexpr std::size_t state_bytes = 96;

} // namespace

automaton::automaton(std::string_view written) : grammar_(written) {
  clear();
}

void automaton::clear() {
  ids_ = decltype(ids_)();
  states_ = decltype(states_)();
  rows_.clear();
  seen_ = decltype(seen_)();
  memory_ = 0;
  renew_allowance();
  item_set none;
  intern(none);
}

void automaton::renew_allowance() {
  allowance_ = step_allowance;
}

void automaton::charge(std::size_t steps) {
  if (steps > allowance_)
    throw std::runtime_error("too many of the schema's choices overlap");
  allowance_ -= steps;
}

automaton::state automaton::intern(item_set& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const auto [slot, added] = ids_.try_emplace(items, states_.size());
  if (added) {
    states_.push_back({&slot->first});
    memory_ += state_bytes + items.size() * sizeof(item);
  }
  return slot->second;
}

automaton::state automaton::start(bool after_optional_space) {
  open_ = {{after_optional_space ? spaced_start_node : start_node, unlimited, dead}};
  return settle();
}

automaton::state automaton::ended() {
  open_ = {{exit_node, unlimited, dead}};
  return settle();
}

bool automaton::follow(const item& from, const edge& by, item_set& to) {
  if (from.budget < by.needs)
    return false;
  const bool spends = by.needs != 0 && from.budget != unlimited;
  to.push_back({by.to, from.budget - (spends ? 1 : 0), from.callers});
  return true;
}

automaton::state automaton::settle() {
  if (open_.empty())
    return dead;
  charge(16 + seen_.bucket_count() / 64);
  settled_.clear();
  calls_.clear();
  seen_.clear();
  while (!open_.empty()) {
    const item at = open_.back();
    open_.pop_back();
    if (!seen_.insert(at).second)
      continue;
    const item_set& callers = *states_[at.callers].items;
    const std::span<const edge> edges = grammar_.edges_of(at.node);
    charge(4 + edges.size());
    bool stays = at.node == exit_node && callers.empty();
    if (at.node == exit_node) {
      charge(callers.size());
      open_.insert(open_.end(), callers.begin(), callers.end());
    }
    for (const edge& by : edges) {
      if (by.kind == edge_kind::bytes || by.kind == edge_kind::token) {
        stays = true;
      } else if (follow(at, by, open_) && by.kind == edge_kind::call) {
        calls_.emplace_back(item{by.first, by.second, dead}, open_.back());
        open_.pop_back();
      }
    }
    if (stays)
      settled_.push_back(at);
  }

  charge(4 * calls_.size());
  std::ranges::sort(calls_);
  for (auto call = calls_.begin(); call != calls_.end();) {
    const item called = call->first;
    callers_.clear();
    for (; call != calls_.end() && call->first == called; ++call)
      callers_.push_back(call->second);
    settled_.push_back({called.node, called.budget, intern(callers_)});
  }
  return intern(settled_);
}

automaton::outcome automaton::read(state from, std::uint8_t byte) {
  outcome made{dead, 0, 255};
  open_.clear();
  for (const item& at : *states_[from].items) {
    const std::span<const edge> edges = grammar_.edges_of(at.node);
    charge(1 + edges.size() / 4);
    for (const edge& by : edges) {
      if (by.kind != edge_kind::bytes)
        continue;
      if (byte < by.first) {
        made.last = std::min(made.last, by.first - 1);
      } else if (byte > by.second) {
        made.first = std::max(made.first, by.second + 1);
      } else {
        made.first = std::max(made.first, by.first);
        made.last = std::min(made.last, by.second);
        follow(at, by, open_);
      }
    }
  }
  made.next = settle();
  return made;
}

automaton::state automaton::learn(state from, std::uint8_t byte) {
  if (states_[from].row == nullptr) {
    charge(sizeof(rows_.front()) / bytes_per_step);
    rows_.emplace_back().fill(unknown);
    states_[from].row = rows_.back().data();
    memory_ += sizeof(rows_.front());
  }
  const auto [next, first, last] = read(from, byte);
  std::fill(states_[from].row + first, states_[from].row + last + 1, next);
  return next;
}

automaton::state automaton::after_token(state from, token_id token, std::string_view bytes) {
  state as_text = bytes.empty() ? dead : from;
  for (const char each : bytes) {
    const auto byte = static_cast<std::uint8_t>(each);
    // A replay passes through many states once, and they are not worth a row.
    as_text =
        states_[as_text].row != nullptr ? after_byte(as_text, byte) : read(as_text, byte).next;
  }
  open_.clear();
  for (const item& at : *states_[from].items)
    for (const edge& by : grammar_.edges_of(at.node))
      if (by.kind == edge_kind::token && std::cmp_equal(by.first, token))
        follow(at, by, open_);
  const state by_name = settle();
  if (by_name == dead)
    return as_text;
  item_set both = *states_[as_text].items;
  std::ranges::copy(*states_[by_name].items, std::back_inserter(both));
  return intern(both);
}

bool automaton::accepts(state at) const {
  const item_set& items = *states_[at].items;
  return !items.empty() && items.front().node == exit_node;
}

std::vector<token_id> automaton::named_tokens(state at) const {
  std::vector<token_id> tokens;
  for (const item& each : *states_[at].items)
    for (const edge& by : grammar_.edges_of(each.node))
      if (by.kind == edge_kind::token && each.budget >= by.needs)
        tokens.push_back(static_cast<token_id>(by.first));
  return tokens;
}

/// A state's callers were made before it, so one pass down finds them and one pass up copies them.
void automaton::keep_only(std::span<state* const> kept) {
  const auto old_ids = std::move(ids_);
  const auto old_states = std::move(states_);
  clear();
  std::vector<bool> needed(old_states.size());
  for (const state* each : kept)
    needed[*each] = true;
  for (std::size_t id = old_states.size() - 1; id > dead; --id)
    if (needed[id])
      for (const item& each : *old_states[id].items)
        needed[each.callers] = true;
  std::vector<state> renamed(old_states.size(), dead);
  for (std::size_t id = dead + 1; id < old_states.size(); ++id)
    if (needed[id]) {
      item_set items = *old_states[id].items;
      for (item& each : items)
        each.callers = renamed[each.callers];
      renamed[id] = intern(items);
    }
  for (state* each : kept)
    *each = renamed[*each];
}

} // namespace troupe::shaping
