// A scheduler as one stage of a route. Memory is taken from the first stage to the last, which
// then tells the first to begin. Rows go down the route, and each token drawn returns to the first.

#include "actors/instance/scheduler.hpp"

#include <cstring>
#include <utility>

namespace troupe {

void scheduler::pass_start_on(job& admitted) {
  stage_state& split = *admitted.split;
  const std::uint32_t cached = pool_.take_cached(admitted.chain, admitted.reusable());
  if (split.is_last()) {
    if (admitted.work.tokens.size() == admitted.work.prompt_tokens)
      admitted.unreported_hits = cached;
    mail_.traffic[split.stages.front().instance].ready.push_back({admitted.key, cached});
    return;
  }
  split.told_next = true;
  mail_.traffic[split.stages[split.stage_index + 1].instance].starts.push_back(
      {admitted.key, split.stages, split.stage_index + 1, admitted.work, cached});
}

/// A stage that has more cached than the route does computes it again, for the stages after it. It
/// writes the shared pages with the values that they already have.
void scheduler::take_ready(const route_ready& ready) {
  const job_id id = find(ready.key);
  if (!running_.contains(id))
    return;
  job& first = jobs_.at(id);
  if (!first.split || first.split->stage_index != 0 || first.split->flowing ||
      ready.cached > first.chain.sealed * limits_.page_tokens)
    return;
  first.computed = ready.cached;
  first.split->flowing = true;
  first.split->ready_since = ++inputs_;
}

void scheduler::take_rows(stage_rows rows) {
  const job_id id = find(rows.key);
  if (!running_.contains(id) || !jobs_.at(id).split)
    return;
  job& taker = jobs_.at(id);
  stage_state& split = *taker.split;
  sequence& work = taker.work;
  if (!std::exchange(split.flowing, true))
    taker.computed = split.supplied = std::min(
        rows.position, static_cast<std::uint32_t>(taker.chain.sealed) * limits_.page_tokens);
  const std::size_t end = rows.position + rows.tokens.size();
  // Only a decode brings a token that is new, and only one.
  const bool is_new =
      end == work.tokens.size() + 1 && rows.tokens.size() == 1 && taker.computed == rows.position;
  if (split.stage_index == 0 || rows.position != split.supplied || end >= work.end ||
      (end > work.tokens.size() && !is_new) ||
      rows.activations.size() != rows.tokens.size() * limits_.width * sizeof(float)) {
    requeue_job(id, requeue::failed, "its stages disagree about the activations");
    return;
  }
  if (end > limits_.context) {
    requeue_job(id, requeue::moved, "");
    return;
  }
  if (is_new)
    work.tokens.push_back(rows.tokens.front());
  if (split.rows.empty())
    split.rows = std::move(rows.activations);
  else
    split.rows += rows.activations;
  split.supplied = static_cast<std::uint32_t>(end);
  split.ready_since = ++inputs_;
}

void scheduler::take_token(const drawn_token& drawn) {
  const job_id id = find(drawn.key);
  if (!running_.contains(id))
    return;
  job& first = jobs_.at(id);
  if (!first.split || first.split->stage_index != 0 || first.gap() != 0 ||
      static_cast<std::uint32_t>(drawn.token) >= limits_.vocabulary)
    return;
  first.work.tokens.push_back(drawn.token);
  first.work.reported = static_cast<std::uint32_t>(first.work.tokens.size());
  first.split->ready_since = ++inputs_;
  go_on(id);
}

std::vector<float> scheduler::take_input(stage_state& split, std::uint32_t tokens) const {
  std::vector<float> input(std::size_t{tokens} * limits_.width);
  const std::size_t bytes = input.size() * sizeof(float);
  split.rows.copy(reinterpret_cast<char*>(input.data()), bytes, split.taken);
  split.taken += bytes;
  if (split.taken * 2 >= split.rows.size())
    split.rows = split.rows.substr(std::exchange(split.taken, 0));
  return input;
}

void scheduler::pass_rows_on(const job& source, std::uint32_t tokens,
                             const std::vector<float>& made) {
  const auto end = source.work.tokens.begin() + source.computed;
  mail_.traffic[source.split->stages[source.split->stage_index + 1].instance].rows.push_back(
      {source.key,
       source.computed - tokens,
       {end - tokens, end},
       {reinterpret_cast<const char*>(made.data()), made.size() * sizeof(float)}});
}

/// It counts as served only when its last run ends.
void scheduler::take_pause(const sequence_key& key) {
  const job_id id = find(key);
  if (id == 0 || !jobs_.at(id).split)
    return;
  job& paused = jobs_.at(id);
  paused.answered = false;
  pass_pause_on(paused);
  remove(id);
}

void scheduler::pass_pause_on(job& paused) {
  if (paused.split && std::exchange(paused.split->told_next, false))
    mail_.traffic[paused.split->stages[paused.split->stage_index + 1].instance].pauses.push_back(
        paused.key);
}

/// The end follows the start down the route, so it cannot overtake it.
void scheduler::leave_route(job& leaving) {
  stage_state& split = *leaving.split;
  if (std::exchange(split.told_next, false))
    mail_.traffic[split.stages[split.stage_index + 1].instance].ends.push_back(leaving.key);
  split.flowing = false;
}

address scheduler::lost_neighbour(const job& part, address lost) {
  if (!part.split)
    return {};
  const route& ring = part.split->stages;
  for (const std::size_t offset : {std::size_t{1}, ring.size() - 1})
    if (const address other = ring[(part.split->stage_index + offset) % ring.size()].instance;
        lost.covers(other))
      return other;
  return {};
}

} // namespace troupe
