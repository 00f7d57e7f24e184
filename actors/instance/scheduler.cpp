#include "actors/instance/scheduler.hpp"

#include "base/ensure.hpp"
#include "messages/leases.hpp"
#include "messages/prefixes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

std::uint32_t reply_left(const sequence& work) {
  return expected_reply(work.end - static_cast<std::uint32_t>(work.tokens.size()));
}

} // namespace

scheduler::scheduler(const engine_limits& limits)
    : limits_(limits), pool_(limits.pages, limits.page_tokens, limits.has_pages), sender_(limits),
      receiver_(limits) {
  ensure(limits.batch_size <= limits.batch_tokens, "every running decode fits in a step");
  ensure(limits.context <= std::uint64_t{limits.pages} * limits.page_tokens,
         "a sequence that runs alone fits the pool");
}

const char* scheduler::problem_with(const sequence& work) const {
  const auto is_known = [this](token_id token) {
    return static_cast<std::uint32_t>(token) < limits_.vocabulary;
  };
  if (std::min<std::size_t>(work.tokens.size() + 1, work.end) > limits_.context)
    return "The sequence is longer than its instance's context.";
  if (work.reported == 0 || work.reported > work.tokens.size() || work.reported >= work.end ||
      work.tokens.size() > work.end || work.prompt_tokens > work.tokens.size())
    return "The sequence has nothing left to compute.";
  if (!std::ranges::all_of(work.tokens, is_known) ||
      !std::ranges::all_of(work.sampling.logit_bias, is_known, &token_value::token))
    return "A token id is outside the model's vocabulary.";
  return nullptr;
}

scheduler::job_id scheduler::add_job(const sequence_key& key, sequence work, layer_range layers) {
  if (!by_key_.try_emplace(key, ++last_job_).second)
    return 0;
  auto sampling = std::make_shared<const sampling_options>(work.sampling);
  page_chain chain{layers, work.cache_salt};
  jobs_[last_job_] = {key, std::move(work), std::move(sampling), std::move(chain)};
  return last_job_;
}

scheduler::job_id scheduler::find(const sequence_key& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? 0 : found->second;
}

void scheduler::start(stage_start order, address decode_instance) {
  const bool whole = order.stages.size() == 1;
  const layer_range layers = order.stage_index < order.stages.size()
                                 ? order.stages[order.stage_index].layers
                                 : layer_range{};
  const bool fits =
      whole ? layers == limits_.layers
            : takes_stages() && limits_.layers.contains(layers) && !decode_instance.is_set();
  if (const char* problem = fits && (layers.begin == 0) == (order.stage_index == 0)
                                ? problem_with(order.work)
                                : "The route does not match the layers of its instance.") {
    mail_.reports[order.key.dispatcher].updates.push_back(
        {.lease = order.key.lease, .failure = problem});
  } else if (const job_id id = add_job(order.key, std::move(order.work), layers)) {
    job& added = jobs_.at(id);
    added.partner = decode_instance;
    if (!whole)
      added.split =
          std::make_unique<stage_state>(std::move(order.stages), order.stage_index, order.cached);
    enqueue(id);
  }
}

void scheduler::apply(orders received) {
  for (sequence_start& order : received.starts)
    start({{received.from, order.lease}, std::move(order.stages), 0, std::move(order.work)},
          order.decode_instance);
  for (const auto& [lease, credit] : received.credits)
    if (const job_id id = find({received.from, lease})) {
      job& credited = jobs_.at(id);
      credited.work.credit = credit;
      if (!running_.contains(id) && !waiting_.contains(id) &&
          credited.transfer == transfer_side::none)
        enqueue(id);
    }
  for (const lease_id lease : received.cancels)
    if (const job_id id = find({received.from, lease}))
      remove(id);
  move_transfers();
}

void scheduler::receive(instance_traffic&& received) {
  // Once a sequence has been taken over, its dispatcher no longer watches the sender.
  for (const sequence_key& key : received.ends)
    if (const job_id id = find(key);
        id != 0 && (jobs_.at(id).split || jobs_.at(id).partner == received.from))
      remove(id);
  for (const sequence_key& key : received.pauses)
    take_pause(key);
  for (stage_start& order : received.starts)
    start(std::move(order), {});
  for (const route_ready& ready : received.ready)
    take_ready(ready);
  for (stage_rows& rows : received.rows)
    take_rows(std::move(rows));
  for (const drawn_token& drawn : received.drawn)
    take_token(drawn);
  for (kv_offer& offered : received.offers)
    take_offer(received.from, std::move(offered));
  for (const kv_chunk& chunk : received.chunks)
    receiver_.take(received.from, chunk, now_);
  for (const kv_receipt& receipt : received.receipts)
    take_receipt(received.from, receipt);
  move_transfers();
}

void scheduler::drop(address lost) {
  for (auto place = by_key_.begin(); place != by_key_.end();) {
    const auto [key, id] = *place++;
    const job& each = jobs_.at(id);
    const bool needs_partner = each.transfer != transfer_side::none && !receiver_.has_all(key);
    const address needed =
        needs_partner && lost.covers(each.partner) ? each.partner : lost_neighbour(each, lost);
    if (lost.covers(key.dispatcher))
      remove(id);
    else if (needed.is_set())
      requeue_job(id, requeue::failed, "another instance of its route lost touch with it", needed);
  }
  move_transfers();
}

void scheduler::drop_all(requeue how, const std::string& reason) {
  while (!by_key_.empty())
    requeue_job(by_key_.begin()->second, how, reason);
}

void scheduler::requeue_job(job_id id, requeue how, std::string reason, address culprit) {
  if (how != requeue::no)
    report(jobs_.at(id), {.failure = std::move(reason), .requeued = how, .culprit = culprit});
  remove(id);
}

void scheduler::report(const job& source, sequence_update update) {
  update.lease = source.key.lease;
  std::vector<sequence_update>& list = mail_.reports[source.key.dispatcher].updates;
  if (list.empty())
    list.reserve(in_flight_.size());
  list.push_back(std::move(update));
}

/// A conversation's next turn starts with this prompt, though a template may rewrite its very end.
void scheduler::note_answered(job& done) {
  if (std::exchange(done.answered, true) || !limits_.has_pages)
    return;
  constexpr std::ptrdiff_t most = 128;
  const auto hashes = prefix_hashes(std::span(done.work.tokens).first(done.work.prompt_tokens),
                                    done.work.cache_salt);
  recent_prefixes_.insert(recent_prefixes_.end(),
                          hashes.end() - std::min<std::ptrdiff_t>(std::ssize(hashes), 2),
                          hashes.end());
  if (std::ssize(recent_prefixes_) > most)
    recent_prefixes_.erase(recent_prefixes_.begin(), recent_prefixes_.end() - most);
}

void scheduler::count_waiting(const job& counted, int sign) {
  const std::uint64_t node = counted.key.dispatcher.node;
  backlog& work = waiting_work_[node];
  work = {node, work.sequences + sign,
          work.prompt_tokens + std::int64_t{sign} * (counted.target() - 1),
          work.reply_tokens + std::int64_t{sign} * reply_left(counted.work)};
  if (work.sequences == 0)
    waiting_work_.erase(node);
}

void scheduler::enqueue(job_id id) {
  waiting_.insert(id);
  count_waiting(jobs_.at(id), 1);
  on_arrival(id);
}

void scheduler::admit(job_id id) {
  job& admitted = jobs_.at(id);
  running_.insert(waiting_.extract(id));
  count_waiting(admitted, -1);
  if (admitted.split)
    pass_start_on(admitted);
}

void scheduler::unschedule(job_id id) {
  const bool waited = waiting_.erase(id) > 0;
  if (waited)
    count_waiting(jobs_.at(id), -1);
  if (waited || running_.erase(id) > 0)
    on_leave(id);
}

/// Pages that a step in flight still writes may be released: their next owner writes them in a
/// later step.
void scheduler::set_aside(job_id id) {
  job& leaving = jobs_.at(id);
  unschedule(id);
  if (leaving.transfer != transfer_side::none)
    leave_transfer(id);
  if (leaving.split)
    leave_route(leaving);
  pool_.release(leaving.chain);
  leaving.computed = 0;
  leaving.evicted = true;
}

void scheduler::evict(job_id id) {
  ++preemptions_;
  if (jobs_.at(id).split) { // Only the dispatcher knows how far it has got.
    requeue_job(id, requeue::moved, "a stage ran out of KV memory");
    return;
  }
  set_aside(id);
  enqueue(id);
}

void scheduler::remove(job_id id) {
  set_aside(id);
  const job& removed = jobs_.at(id);
  totals_.served += removed.answered ? 1 : 0;
  by_key_.erase(removed.key);
  jobs_.erase(id);
}

void scheduler::take_cached(job& taker) {
  const std::uint32_t cached = pool_.take_cached(taker.chain, taker.reusable());
  if (cached <= taker.computed)
    return;
  if (!taker.evicted)
    taker.unreported_hits += cached - taker.computed;
  taker.computed = cached;
}

step_entry scheduler::entry_for(job& source, std::uint32_t tokens) const {
  const sequence& work = source.work;
  const auto known = static_cast<std::uint32_t>(work.tokens.size());
  const std::uint32_t end = source.computed + tokens;
  const auto between = [&work](std::uint32_t first, std::uint32_t last) {
    return std::vector(work.tokens.begin() + std::min(first, last), work.tokens.begin() + last);
  };
  step_entry entry{.layers = source.chain.layers,
                   .position = source.computed,
                   .tokens = between(source.computed, end),
                   .pages = source.chain.pages,
                   .sampling = source.sampling,
                   .prompt_tokens = work.prompt_tokens};
  if (source.split && source.split->stage_index > 0)
    entry.activations = take_input(*source.split, tokens);
  if (source.split && !source.split->is_last())
    return entry;
  entry.successors = between(work.reported, std::min(end + 1, known));
  entry.samples = end == known;
  if (entry.samples && source.sampling->needs_history())
    entry.history = work.tokens;
  return entry;
}

std::uint64_t scheduler::give_back(std::uint64_t bytes) {
  if (limits_.discard_group == 0)
    return 0;
  std::uint64_t pages = 0;
  for (const page_range& range :
       pool_.shrink((bytes + limits_.page_bytes - 1) / limits_.page_bytes, limits_.discard_group)) {
    discards_.push_back(range);
    pages += range.count;
  }
  return pages * limits_.page_bytes;
}

/// Copies and arithmetic take turns.
step scheduler::next_step() {
  ensure(in_flight_.empty(), "one step runs at a time");
  const bool copied_last = copying_;
  step planned = copied_last ? step{} : plan_copies();
  if (planned.empty())
    plan();
  if (copied_last && in_flight_.empty())
    planned = plan_copies();
  copying_ = !planned.empty();
  planned.discards = std::exchange(discards_, {});
  planned.entries.reserve(in_flight_.size());
  for (const auto& [id, tokens] : in_flight_)
    planned.entries.push_back(entry_for(jobs_.at(id), tokens));
  return planned;
}

void scheduler::complete(step_result result) {
  ensure(!result.failure.empty() || result.entries.size() == in_flight_.size(),
         "each entry has a result");
  for (std::size_t index = 0; index < in_flight_.size(); ++index) {
    const job_id id = in_flight_[index].id;
    if (!jobs_.contains(id))
      continue;
    if (result.failure.empty()) {
      finish_piece(in_flight_[index], std::move(result.entries[index]));
    } else {
      report(jobs_.at(id), {.failure = result.failure});
      remove(id);
    }
  }
  in_flight_.clear();
  if (copying_)
    finish_copies(std::move(result));
  move_transfers();
}

void scheduler::finish_piece(const piece& done, entry_result result) {
  job& owner = jobs_.at(done.id);
  sequence& work = owner.work;
  owner.computed += done.tokens;
  pool_.seal(owner.chain, std::span(work.tokens).first(owner.computed));
  if (owner.split && !owner.split->is_last()) {
    pass_rows_on(owner, done.tokens, result.activations);
    if (owner.gap() == 0)
      note_answered(owner);
    return;
  }
  if (!result.tokens.empty())
    note_answered(owner);
  work.reported += static_cast<std::uint32_t>(result.tokens.size());
  const bool drew = work.reported > work.tokens.size();
  if (drew)
    work.tokens.push_back(result.tokens.back().token);
  // An engine draws nothing where a grammar lets it go no further.
  const bool stuck = result.overflowed || (!drew && owner.computed == work.tokens.size());
  if (result.overflowed)
    report(owner, {.failure = "The model's output is not finite: its weights are damaged, or its "
                              "arithmetic has overflowed."});
  else if (stuck)
    report(owner, {.failure = "The reply cannot go on in its format: too many of the schema's "
                              "choices overlap, or the model has no token that fits."});
  else
    report(owner, {0, std::exchange(owner.unreported_hits, 0), std::move(result.tokens)});
  if (stuck || work.reported == work.end ||
      (drew && std::ranges::count(work.stop_tokens, work.tokens.back()) > 0)) {
    if (owner.split)
      mail_.traffic[owner.split->stages.front().instance].ends.push_back(owner.key);
    remove(done.id);
  } else if (drew) {
    go_on(done.id);
  }
}

/// For a job that has just gained a token, and is not finished.
void scheduler::go_on(job_id id) {
  job& next = jobs_.at(id);
  if (next.work.reported >= limits_.context) { // A larger instance can go on with it.
    requeue_job(id, requeue::moved, "");
  } else if (next.split && next.split->is_last()) {
    mail_.traffic[next.split->stages.front().instance].drawn.push_back(
        {next.key, next.work.tokens.back()});
  } else if (next.partner.is_set()) {
    offer(id);
  } else if (next.work.reported >= next.work.credit) {
    pass_pause_on(next);
    set_aside(id); // A slow reader holds neither pages nor a place.
  }
}

std::string scheduler::describe_step() const {
  std::uint64_t tokens = 0;
  for (const piece& each : in_flight_)
    tokens += each.tokens;
  return fmt::format("{} sequences, {} tokens; KV {} of {} tokens; {} running, {} waiting",
                     in_flight_.size(), tokens, std::uint64_t{pool_.used()} * limits_.page_tokens,
                     std::uint64_t{limits_.pages} * limits_.page_tokens, running_.size(),
                     jobs_.size() - running_.size());
}

instance_load scheduler::load() const {
  instance_load load = totals_;
  load.running = static_cast<std::uint32_t>(running_.size());
  load.waiting = static_cast<std::uint32_t>(jobs_.size() - running_.size() - sender_.size());
  load.kv_used_tokens = std::uint64_t{pool_.used()} * limits_.page_tokens;
  load.recent_prefixes = recent_prefixes_;
  load.preemptions = preemptions_;
  load.batched = static_cast<std::uint32_t>(in_flight_.size());
  std::map<std::uint64_t, backlog> shares = waiting_work_;
  for (const job_id id : running_) {
    const job& each = jobs_.at(id);
    backlog& share = shares[each.key.dispatcher.node];
    share = {each.key.dispatcher.node, share.sequences + 1,
             share.prompt_tokens + std::max(each.gap(), 1U) - 1,
             share.reply_tokens + reply_left(each.work)};
  }
  for (const auto& [node, share] : shares)
    load.backlogs.push_back(share);
  return load;
}

} // namespace troupe
