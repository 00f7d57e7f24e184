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
    : limits_(limits), memory_(limits_), handover_(limits_, memory_, mail_.traffic),
      pipeline_(limits_, mail_.traffic), planner_(limits_, memory_) {
  ensure(limits.batch_size <= limits.batch_tokens, "every running decode fits in a step");
  ensure(limits.groups.pages_for(limits.context, limits.batch_tokens, limits.page_tokens) <=
             limits.pages,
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

job* scheduler::add_job(const sequence_key& key, sequence work, layer_range layers) {
  if (!by_key_.try_emplace(key, ++last_job_).second)
    return nullptr;
  job& added = jobs_[last_job_] = {last_job_, key, std::move(work)};
  added.sampling = std::make_shared<const sampling_options>(added.work.sampling);
  added.chain = {{layers, added.work.cache_salt}};
  if (added.sampling->needs_history())
    added.history = std::make_shared<std::vector<token_id>>();
  return &added;
}

job* scheduler::find(const sequence_key& key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : &jobs_.at(found->second);
}

job* scheduler::find_stage(const sequence_key& key) {
  job* found = find(key);
  return found != nullptr && found->split && running_.contains(found->id) ? found : nullptr;
}

void scheduler::start(stage_start order, address decode_instance) {
  const bool whole = order.stages.size() == 1;
  const layer_range layers = order.stage_index < order.stages.size()
                                 ? order.stages[order.stage_index].layers
                                 : layer_range{};
  const bool can_run = layers.begin < layers.end && limits_.layers.contains(layers) &&
                       limits_.layer_table.is_cut(layers.begin) &&
                       limits_.layer_table.is_cut(layers.end);
  const bool fits =
      whole ? layers == limits_.layers : takes_stages() && can_run && !decode_instance.is_set();
  if (const char* problem = fits && (layers.begin == 0) == (order.stage_index == 0)
                                ? problem_with(order.work)
                                : "The route does not match the layers of its instance.") {
    mail_.reports[order.key.dispatcher].updates.push_back(
        {.lease = order.key.lease, .failure = problem});
  } else if (job* added = add_job(order.key, std::move(order.work), layers)) {
    added->partner = decode_instance;
    if (!whole)
      added->split = std::make_unique<stage_state>(std::move(order.stages), order.stage_index,
                                                   order.cached, std::move(order.snapshots));
    enqueue(added->id);
  }
}

void scheduler::apply(orders received) {
  for (sequence_start& order : received.starts)
    start({{received.from, order.lease}, std::move(order.stages), 0, std::move(order.work)},
          order.decode_instance);
  for (const auto& [lease, credit] : received.credits)
    if (job* credited = find({received.from, lease})) {
      credited->work.credit = credit;
      if (!running_.contains(credited->id) && !waiting_.contains(credited->id) &&
          credited->transfer == transfer_side::none)
        enqueue(credited->id);
    }
  for (const lease_id lease : received.cancels)
    if (const job* cancelled = find({received.from, lease}))
      remove(cancelled->id);
  move_transfers();
}

void scheduler::receive(instance_traffic&& received) {
  // Once a sequence has been taken over, its dispatcher no longer watches the sender.
  for (const sequence_key& key : received.ends)
    if (const job* ended = find(key);
        ended != nullptr && (ended->split || ended->partner == received.from))
      remove(ended->id);
  take_stage_traffic(received);
  take_transfer_traffic(received);
  move_transfers();
}

void scheduler::take_stage_traffic(instance_traffic& received) {
  for (const sequence_key& key : received.pauses)
    if (job* paused = find(key); paused != nullptr && paused->split) {
      paused->answered = false; // It counts as served only when its last run ends.
      pipeline_.pass_pause_on(*paused);
      remove(paused->id);
    }
  for (stage_start& order : received.starts)
    start(std::move(order), {});
  for (const route_ready& ready : received.ready)
    if (job* taker = find_stage(ready.key); taker != nullptr && !taker->split->flowing) {
      if (planner_.adopt(*taker, ready))
        pipeline_.take_ready(*taker, ready);
      else
        requeue_job(taker->id, requeue::moved, "a stage had no room to keep its snapshot");
    }
  for (stage_rows& rows : received.rows)
    if (job* taker = find_stage(rows.key)) {
      const pipeline::rows_verdict verdict = pipeline_.take_rows(*taker, std::move(rows));
      if (verdict == pipeline::rows_verdict::malformed)
        requeue_job(taker->id, requeue::failed, "its stages disagree about the activations");
      else if (verdict == pipeline::rows_verdict::too_long)
        requeue_job(taker->id, requeue::moved, "");
    }
  for (const rows_taken& taken : received.taken)
    if (job* sender = find_stage(taken.key))
      sender->split->taken_by_next = std::min(taken.position, sender->computed);
  for (const drawn_token& drawn : received.drawn)
    if (job* first = find_stage(drawn.key);
        first != nullptr && pipeline_.take_token(*first, drawn.token))
      go_on(*first);
}

void scheduler::take_transfer_traffic(instance_traffic& received) {
  for (kv_offer& offered : received.offers)
    if (problem_with(offered.work) != nullptr || !handover_.fits(offered)) {
      mail_.reports[offered.key.dispatcher].updates.push_back(
          {.lease = offered.key.lease,
           .failure = "its keys and values do not fit its decode instance",
           .requeued = requeue::moved});
    } else if (job* added = add_job(offered.key, std::move(offered.work), limits_.layers)) {
      handover_.take_offer(*added, received.from);
      on_standing(*added, job_standing::waiting);
    }
  for (const kv_chunk& chunk : received.chunks)
    handover_.take_chunk(received.from, chunk, now_);
  for (const kv_receipt& receipt : received.receipts)
    if (handover_.take_receipt(received.from, receipt, now_)) {
      job& sent = *find(receipt.key);
      sent.partner = {}; // It goes on there, so no end is sent.
      remove(sent.id);
    }
}

void scheduler::move_transfers() {
  accept_offers();
  exchange_pages();
  if (handover_.oldest_offer() == nullptr || !running_.empty() || handover_.receiving() > 0)
    return;
  // Only outgoing pages are in the offers' way. The instances may be waiting for each other's room
  // in a ring. Every ring has one whose sender is not below its receiver, and that one gives way.
  std::set<address> receivers;
  for (const auto& [id, each] : jobs_)
    if (each.transfer == transfer_side::sending)
      receivers.insert(each.partner);
  for (auto next = by_key_.begin(); next != by_key_.end();)
    if (const job& each = jobs_.at((next++)->second); each.transfer == transfer_side::offered &&
                                                      !receivers.empty() &&
                                                      each.partner >= *receivers.begin())
      requeue_job(each.id, requeue::moved, "instances waited for each other's room");
}

void scheduler::accept_offers() {
  while (job* oldest = handover_.oldest_offer()) {
    memory_.match_full_pages(oldest->chain, oldest->reusable());
    if (!reserve(*oldest)) {
      memory_.release(oldest->chain);
      break;
    }
    accept(*oldest);
  }
}

void scheduler::accept(job& incoming) {
  handover_.accept(incoming, now_);
  on_standing(incoming, job_standing::placed);
}

void scheduler::exchange_pages() {
  for (const sequence_key& key : handover_.exchange(now_)) {
    job& arrived = *find(key);
    arrived.partner = {};
    arrived.transfer = transfer_side::none;
    arrived.computed = arrived.work.reported - 1;
    arrived.evicted = true; // Hits on its prompt are no news to its client.
    arrived.chain.plan.turn = planner_.turn_of(arrived);
    memory_.commit(arrived.chain, arrived.reusable());
    note_answered(arrived);
    running_.insert(arrived.id);
    on_takeover(arrived.id);
    report(arrived, {.taken_over = true});
  }
}

void scheduler::advance(instant now) {
  now_ = now;
  if (next_deadline().value_or(instant::max()) > now)
    return;
  for (const sequence_key& key : handover_.overdue(now))
    requeue_job(by_key_.at(key), requeue::moved, "its KV transfer stood still");
  move_transfers();
}

void scheduler::drop(address lost) {
  for (auto next = by_key_.begin(); next != by_key_.end();) {
    const job& each = jobs_.at((next++)->second);
    address needed = each.split ? pipeline::lost_neighbour(each, lost) : address{};
    if (handover_.needs_partner(each) && lost.covers(each.partner))
      needed = each.partner;
    if (lost.covers(each.key.dispatcher))
      remove(each.id);
    else if (needed.is_set())
      requeue_job(each.id, requeue::failed, "another instance of its route lost touch with it",
                  needed);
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
  on_standing(jobs_.at(id), job_standing::waiting);
  on_arrival(id);
}

void scheduler::admit(job_id id) {
  job& admitted = jobs_.at(id);
  if (admitted.split)
    pipeline_.pass_start_on(admitted, planner_.survey(admitted, reading_prompts()));
  else if (needs_snapshots(limits_))
    ensure(planner_.adopt(admitted, planner_.survey(admitted, reading_prompts())),
           "a job still has the snapshot that it has just found");
  running_.insert(waiting_.extract(id));
  count_waiting(admitted, -1);
  on_standing(admitted, job_standing::placed);
}

std::vector<job*> scheduler::reading_prompts() {
  std::vector<job*> found;
  for (const job_id id : running_)
    if (job& each = jobs_.at(id); each.computed < each.work.prompt_tokens)
      found.push_back(&each);
  return found;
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
  if (leaving.transfer != transfer_side::none) {
    handover_.leave(leaving);
    on_release();
  }
  if (leaving.split)
    pipeline_.leave(leaving);
  memory_.release(leaving.chain);
  leaving.computed = 0;
  leaving.evicted = true;
  on_standing(leaving, job_standing::aside);
}

void scheduler::evict(job_id id) {
  ++preemptions_;
  for (piece& each : in_flight_)
    each.id = each.id == id ? 0 : each.id;
  job& evicted = jobs_.at(id);
  // Only the dispatcher knows how far a job has got that is on other instances too.
  if (evicted.split || evicted.transfer != transfer_side::none) {
    requeue_job(id, requeue::moved, "an instance needed its room");
    return;
  }
  set_aside(id);
  evicted.work.was_evicted = true;
  enqueue(id);
}

void scheduler::remove(job_id id) {
  set_aside(id);
  job& removed = jobs_.at(id);
  on_end(removed);
  served_ += removed.answered ? 1 : 0;
  by_key_.erase(removed.key);
  jobs_.erase(id);
}

void scheduler::take_cached(job& taker) {
  const std::uint32_t cached = memory_.match(taker.chain, taker.reusable());
  if (cached <= taker.computed)
    return;
  if (!taker.evicted)
    taker.unreported_hits += cached - taker.computed;
  taker.computed = cached;
}

step_entry scheduler::entry_for(job& source, std::uint32_t tokens) {
  const sequence& work = source.work;
  const auto known = static_cast<std::uint32_t>(work.tokens.size());
  const std::uint32_t end = source.computed + tokens;
  const auto between = [&work](std::uint32_t first, std::uint32_t last) {
    return std::vector(work.tokens.begin() + std::min(first, last), work.tokens.begin() + last);
  };
  step_entry entry{.layers = source.chain.scope.layers,
                   .position = source.computed,
                   .tokens = between(source.computed, end),
                   .sampling = source.sampling,
                   .prompt_tokens = work.prompt_tokens};
  memory_.prepare(source.chain, entry);
  if (source.split && !source.split->is_first())
    entry.activations = pipeline_.take_input(source, tokens);
  if (source.split && !source.split->is_last())
    return entry;
  entry.successors = between(work.reported, std::min(end + 1, known));
  entry.samples = end == known;
  if (entry.samples && source.history) {
    source.history->insert(source.history->end(), work.tokens.begin() + std::ssize(*source.history),
                           work.tokens.end());
    entry.history = source.history;
  }
  return entry;
}

std::uint64_t scheduler::release_memory(std::uint64_t bytes) {
  if (limits_.discard_group == 0)
    return 0;
  std::uint64_t pages = 0;
  for (const page_range& range : memory_.shrink(
           (bytes + limits_.page_bytes - 1) / limits_.page_bytes, limits_.discard_group)) {
    discards_.push_back(range);
    pages += range.count;
  }
  return pages * limits_.page_bytes;
}

/// Copies and arithmetic take turns.
step scheduler::next_step() {
  ensure(in_flight_.empty(), "one step runs at a time");
  const auto plan_copies = [this] {
    return handover_.plan_copies(!running_.empty() || !waiting_.empty());
  };
  page_copies copies = copying_ ? page_copies{} : plan_copies();
  if (copies.empty())
    plan();
  if (copying_ && in_flight_.empty())
    copies = plan_copies();
  copying_ = !copies.empty();
  if (copying_)
    return {std::move(copies), std::exchange(discards_, {})};
  forward_pass pass;
  pass.reserve(in_flight_.size());
  for (const auto& [id, tokens] : in_flight_)
    pass.push_back(entry_for(jobs_.at(id), tokens));
  return {std::move(pass), std::exchange(discards_, {})};
}

void scheduler::complete(step_result result) {
  ensure(!result.failure.empty() || result.entries.size() == in_flight_.size(),
         "each entry has a result");
  for (std::size_t index = 0; index < in_flight_.size(); ++index) {
    const job_id id = in_flight_[index].id;
    if (!jobs_.contains(id))
      continue;
    if (result.failure.empty()) {
      finish_piece(jobs_.at(id), in_flight_[index].tokens, std::move(result.entries[index]),
                   result.time);
    } else {
      report(jobs_.at(id), {.failure = result.failure});
      remove(id);
    }
  }
  in_flight_.clear();
  if (copying_)
    handover_.finish_copies(std::move(result.read));
  if (copying_ && !result.failure.empty())
    for (auto next = by_key_.begin(); next != by_key_.end();)
      if (const job_id id = (next++)->second; jobs_.at(id).transfer != transfer_side::none)
        requeue_job(id, requeue::failed, result.failure);
  move_transfers();
}

void scheduler::finish_piece(job& owner, std::uint32_t tokens, entry_result result, duration time) {
  sequence& work = owner.work;
  const std::uint64_t step_ns =
      time.count() + (owner.split ? std::exchange(owner.split->step_ns_before, 0) : 0);
  owner.computed += tokens;
  memory_.commit(owner.chain, std::span(work.tokens).first(owner.computed));
  if (owner.split && !owner.split->is_last()) {
    pipeline_.pass_rows_on(owner, tokens, std::move(result.activations), step_ns);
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
    report(owner, {.cached_tokens = std::exchange(owner.unreported_hits, 0),
                   .tokens = std::move(result.tokens),
                   .step_ns = step_ns});
  if (stuck || work.reported == work.end ||
      (drew && std::ranges::count(work.stop_tokens, work.tokens.back()) > 0)) {
    if (owner.split)
      pipeline_.pass_end_back(owner);
    remove(owner.id);
  } else if (drew) {
    go_on(owner);
  }
}

/// Decides what becomes of a job that has just gained a token, and is not finished.
void scheduler::go_on(job& next) {
  if (next.work.reported >= limits_.context) { // A larger instance can go on with it.
    requeue_job(next.id, requeue::moved, "");
  } else if (next.split && next.split->is_last()) {
    pipeline_.pass_token_back(next);
  } else if (next.partner.is_set()) {
    unschedule(next.id);
    handover_.offer(next, now_);
    on_standing(next, job_standing::sending);
  } else if (next.work.reported >= next.work.credit) {
    if (next.split)
      pipeline_.pass_pause_on(next);
    set_aside(next.id); // A slow reader holds neither pages nor a slot.
  }
}

std::string scheduler::describe_step() const {
  std::uint64_t tokens = 0;
  for (const piece& each : in_flight_)
    tokens += each.tokens;
  return fmt::format("{} sequences, {} tokens; KV {} of {} tokens; {} running, {} waiting",
                     in_flight_.size(), tokens, memory_.used() * limits_.page_tokens,
                     std::uint64_t{limits_.pages} * limits_.page_tokens, running_.size(),
                     jobs_.size() - running_.size());
}

instance_load scheduler::load() const {
  instance_load load = handover_.totals();
  load.served = served_;
  load.running = static_cast<std::uint32_t>(running_.size());
  load.waiting = static_cast<std::uint32_t>(jobs_.size() - running_.size() - handover_.sending());
  load.kv_used_tokens = memory_.used() * limits_.page_tokens;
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
