#include "actors/instance/scheduler.hpp"

#include "base/ensure.hpp"
#include "messages/leases.hpp"
#include "messages/prefixes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {

scheduler::scheduler(const engine_limits& limits)
    : limits_(limits), pool_(limits.pages, limits.page_tokens, limits.has_pages) {
  ensure(limits.batch_size <= limits.batch_tokens, "every running decode fits in a step");
  ensure(limits.context <= std::uint64_t{limits.pages} * limits.page_tokens,
         "a sequence that runs alone fits the pool");
}

const char* scheduler::problem_with(const sequence_start& start) const {
  const sequence& work = start.work;
  const auto is_known = [this](token_id token) {
    return static_cast<std::uint32_t>(token) < limits_.vocabulary;
  };
  if (start.stages.size() != 1 || start.stages.front().layers != limits_.layers)
    return "The route does not match the layers of its instance.";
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

std::vector<sequence_update> scheduler::apply(orders received) {
  std::vector<sequence_update> refusals;
  for (sequence_start& start : received.starts) {
    if (const char* problem = problem_with(start)) {
      refusals.push_back({.lease = start.lease, .failure = problem});
    } else if (by_lease_.try_emplace({received.from, start.lease}, ++last_job_).second) {
      auto sampling = std::make_shared<const sampling_options>(start.work.sampling);
      jobs_[last_job_] = {received.from,
                          start.lease,
                          std::move(start.work),
                          std::move(sampling),
                          {start.stages.front().layers}};
      enqueue(last_job_);
    }
  }
  for (const auto& [lease, credit] : received.credits)
    if (const auto found = by_lease_.find({received.from, lease}); found != by_lease_.end()) {
      jobs_.at(found->second).work.credit = credit;
      if (!running_.contains(found->second) && !waiting_.contains(found->second))
        enqueue(found->second);
    }
  for (const lease_id lease : received.cancels)
    if (const auto found = by_lease_.find({received.from, lease}); found != by_lease_.end())
      remove(found->second);
  return refusals;
}

void scheduler::drop(address lost) {
  for (auto place = by_lease_.begin(); place != by_lease_.end();) {
    const auto [owner, id] = *place++;
    if (lost.covers(owner.first))
      remove(id);
  }
}

scheduler::updates scheduler::drop_all(hand_back how, const std::string& reason) {
  updates dropped;
  while (!by_lease_.empty()) {
    const auto [owner, id] = *by_lease_.begin();
    dropped[owner.first].push_back({.lease = owner.second, .failure = reason, .returned = how});
    remove(id);
  }
  return dropped;
}

/// A conversation's next turn starts with this prompt, though a template may rewrite its very end.
void scheduler::remember_prefix(const sequence& work) {
  constexpr std::ptrdiff_t most = 128;
  const auto hashes = prefix_hashes(std::span(work.tokens).first(work.prompt_tokens));
  recent_prefixes_.insert(recent_prefixes_.end(),
                          hashes.end() - std::min<std::ptrdiff_t>(std::ssize(hashes), 2),
                          hashes.end());
  if (std::ssize(recent_prefixes_) > most)
    recent_prefixes_.erase(recent_prefixes_.begin(), recent_prefixes_.end() - most);
}

/// Pages that a step in flight still writes may be released: they are not handed out again until
/// the next step is planned.
void scheduler::set_aside(job_id id) {
  job& leaving = jobs_.at(id);
  pool_.release(leaving.chain);
  leaving.computed = 0;
  leaving.evicted = true;
  if (running_.erase(id) + waiting_.erase(id) > 0)
    on_leave(id);
}

void scheduler::enqueue(job_id id) {
  waiting_.insert(id);
  on_arrival(id);
}

void scheduler::evict(job_id id) {
  set_aside(id);
  enqueue(id);
  ++preemptions_;
}

void scheduler::remove(job_id id) {
  set_aside(id);
  const job& removed = jobs_.at(id);
  served_ += removed.answered ? 1 : 0;
  by_lease_.erase({removed.dispatcher, removed.lease});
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

step_entry scheduler::entry_for(const job& source, std::uint32_t tokens) {
  const sequence& work = source.work;
  const auto known = static_cast<std::uint32_t>(work.tokens.size());
  const std::uint32_t reach = source.computed + tokens;
  const auto between = [&work](std::uint32_t first, std::uint32_t last) {
    return std::vector(work.tokens.begin() + std::min(first, last), work.tokens.begin() + last);
  };
  step_entry entry{.layers = source.chain.layers,
                   .position = source.computed,
                   .tokens = between(source.computed, reach),
                   .pages = source.chain.pages,
                   .successors = between(work.reported, std::min(reach + 1, known)),
                   .samples = reach == known,
                   .sampling = source.sampling,
                   .prompt_tokens = work.prompt_tokens};
  if (entry.samples && source.sampling->penalises())
    entry.history = work.tokens;
  return entry;
}

step scheduler::next_step() {
  ensure(in_flight_.empty(), "one step runs at a time");
  plan();
  step planned;
  planned.entries.reserve(in_flight_.size());
  for (const auto& [id, tokens] : in_flight_)
    planned.entries.push_back(entry_for(jobs_.at(id), tokens));
  return planned;
}

scheduler::updates scheduler::complete(step_result result) {
  ensure(!result.failure.empty() || result.entries.size() == in_flight_.size(),
         "each entry has a result");
  updates made;
  for (std::size_t index = 0; index < in_flight_.size(); ++index) {
    const job_id id = in_flight_[index].id;
    const auto found = jobs_.find(id);
    if (found == jobs_.end())
      continue;
    job& done = found->second;
    sequence& work = done.work;
    std::vector<sequence_update>& list = made[done.dispatcher];
    if (list.empty())
      list.reserve(in_flight_.size() - index);
    sequence_update& update = list.emplace_back(
        sequence_update{done.lease, std::exchange(done.unreported_hits, 0), {}, result.failure});
    if (!result.failure.empty()) {
      remove(id);
      continue;
    }
    update.tokens = std::move(result.entries[index].tokens);
    done.computed += in_flight_[index].tokens;
    if (!update.tokens.empty() && !std::exchange(done.answered, true) && limits_.has_pages)
      remember_prefix(work);
    pool_.seal(done.chain, std::span(work.tokens).first(done.computed));
    work.reported += static_cast<std::uint32_t>(update.tokens.size());
    bool stopped = false;
    if (work.reported > work.tokens.size()) {
      work.tokens.push_back(update.tokens.back().token);
      stopped = std::ranges::find(work.stop_tokens, work.tokens.back()) != work.stop_tokens.end();
    }
    if (stopped || work.reported == work.end) {
      remove(id);
    } else if (work.reported == limits_.context) { // A larger instance can go on with it.
      list.push_back({.lease = done.lease, .returned = hand_back::moved});
      remove(id);
    } else if (work.reported >= work.credit) { // A slow reader holds neither pages nor a place.
      set_aside(id);
    }
  }
  in_flight_.clear();
  return made;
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
  instance_load load{.running = static_cast<std::uint32_t>(running_.size()),
                     .waiting = static_cast<std::uint32_t>(jobs_.size() - running_.size()),
                     .served = served_,
                     .kv_used_tokens = std::uint64_t{pool_.used()} * limits_.page_tokens,
                     .recent_prefixes = recent_prefixes_,
                     .preemptions = preemptions_};
  for (const auto* ids : {&running_, &waiting_})
    for (const job_id id : *ids) {
      const job& each = jobs_.at(id);
      auto share = std::ranges::find(load.backlogs, each.dispatcher.node, &backlog::node);
      if (share == load.backlogs.end())
        share = load.backlogs.insert(share, {each.dispatcher.node});
      ++share->sequences;
      share->prompt_tokens += each.gap() - 1;
      share->reply_tokens +=
          expected_reply(each.work.end - static_cast<std::uint32_t>(each.work.tokens.size()));
    }
  return load;
}

} // namespace troupe
