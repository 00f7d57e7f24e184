#include "actors/instance/pipeline.hpp"

#include <utility>

namespace troupe {

void pipeline::pass_start_on(job& admitted, route_ready offer) {
  stage_state& split = *admitted.split;
  if (split.is_last()) {
    if (admitted.work.tokens.size() == admitted.work.prompt_tokens)
      admitted.unreported_hits = offer.cached;
    to_first(admitted).ready.push_back(std::move(offer));
    return;
  }
  split.told_next = true;
  to_next(admitted).starts.push_back({admitted.key, split.stages, split.stage_index + 1,
                                      admitted.work, offer.cached, std::move(offer.snapshots)});
}

/// A stage that has more cached than the route does computes it again, for the stages after it. It
/// writes the shared full pages with the values that they already have.
void pipeline::take_ready(job& taker, const route_ready& ready) {
  stage_state& split = *taker.split;
  taker.computed = split.supplied = split.taken_by_next = ready.cached;
  split.flowing = true;
  split.ready_since = ++inputs_;
  // Without snapshots, the first rows say all that the later stages need to know.
  if (!split.is_last() && !ready.snapshots.resume_points.empty())
    to_next(taker).ready.push_back(ready);
}

void pipeline::pass_rows_on(const job& source, std::uint32_t tokens, std::vector<float> made,
                            std::uint64_t step_ns) {
  const auto end = source.work.tokens.begin() + source.computed;
  to_next(source).rows.push_back({source.key,
                                  source.computed - tokens,
                                  {end - tokens, end},
                                  {std::move(made)},
                                  limits_.row_padding,
                                  step_ns});
}

pipeline::rows_verdict pipeline::take_rows(job& taker, stage_rows rows) {
  stage_state& split = *taker.split;
  sequence& work = taker.work;
  std::vector<float>& values = rows.activations.values;
  if (!split.flowing && needs_snapshots(limits_))
    return rows_verdict::malformed;
  if (!std::exchange(split.flowing, true))
    taker.computed = split.supplied = split.taken_by_next =
        std::min(rows.position, taker.chain.position);
  const std::size_t end = rows.position + rows.tokens.size();
  // Only a decode brings a token that is new, and only one.
  const bool is_new =
      end == work.tokens.size() + 1 && rows.tokens.size() == 1 && taker.computed == rows.position;
  if (split.is_first() || rows.position != split.supplied || end >= work.end ||
      (end > work.tokens.size() && !is_new) || values.size() != rows.tokens.size() * limits_.width)
    return rows_verdict::malformed;
  if (end > limits_.context)
    return rows_verdict::too_long;
  if (is_new) {
    work.tokens.push_back(rows.tokens.front());
    split.taken_by_next = taker.computed;
  }
  if (split.rows.empty())
    split.rows = std::move(values);
  else
    split.rows.insert(split.rows.end(), values.begin(), values.end());
  split.supplied = static_cast<std::uint32_t>(end);
  split.step_ns_before += rows.step_ns;
  split.ready_since = ++inputs_;
  return rows_verdict::taken;
}

std::vector<float> pipeline::take_input(job& taker, std::uint32_t tokens) {
  stage_state& split = *taker.split;
  if (taker.gap() > 1) // A decode needs no receipt, since its token comes round.
    mail_[split.stages[split.stage_index - 1].instance].taken.push_back(
        {taker.key, taker.computed + tokens});
  const std::size_t count = std::size_t{tokens} * limits_.width;
  if (count == split.rows.size())
    return std::exchange(split.rows, {});
  const float* first = split.rows.data() + split.taken;
  std::vector<float> input(first, first + count);
  split.taken += count;
  if (split.taken * 2 >= split.rows.size())
    split.rows =
        std::vector(split.rows.begin() + static_cast<std::ptrdiff_t>(std::exchange(split.taken, 0)),
                    split.rows.end());
  return input;
}

void pipeline::pass_token_back(const job& last) {
  to_first(last).drawn.push_back({last.key, last.work.tokens.back()});
}

bool pipeline::take_token(job& first, token_id token) {
  if (!first.split->is_first() || first.gap() != 0 ||
      static_cast<std::uint32_t>(token) >= limits_.vocabulary)
    return false;
  first.work.tokens.push_back(token);
  first.work.reported = static_cast<std::uint32_t>(first.work.tokens.size());
  first.split->taken_by_next = first.computed;
  first.split->ready_since = ++inputs_;
  return true;
}

void pipeline::pass_end_back(const job& last) {
  to_first(last).ends.push_back(last.key);
}

void pipeline::pass_pause_on(job& paused) {
  if (std::exchange(paused.split->told_next, false))
    to_next(paused).pauses.push_back(paused.key);
}

/// A start that has not been sent is withdrawn, since the ends in its packet would come before it.
void pipeline::leave(job& leaving) {
  const auto is_own = [&leaving](const stage_start& each) { return each.key == leaving.key; };
  if (std::exchange(leaving.split->told_next, false) &&
      std::erase_if(to_next(leaving).starts, is_own) == 0)
    to_next(leaving).ends.push_back(leaving.key);
  leaving.split->flowing = false;
}

address pipeline::lost_neighbour(const job& part, address lost) {
  const route& ring = part.split->stages;
  for (const std::size_t offset : {std::size_t{1}, ring.size() - 1})
    if (const address other = ring[(part.split->stage_index + offset) % ring.size()].instance;
        lost.covers(other))
      return other;
  return {};
}

} // namespace troupe
