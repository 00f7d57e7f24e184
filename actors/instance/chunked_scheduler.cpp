#include "actors/instance/chunked_scheduler.hpp"

#include "base/ensure.hpp"
#include "messages/leases.hpp"
#include "messages/prefixes.hpp"

#include <algorithm>
#include <utility>

namespace troupe {

chunked_scheduler::chunked_scheduler(const engine_limits& limits)
    : limits_(limits), pool_(limits.pages, limits.page_tokens) {
  ensure(limits.batch_size <= limits.batch_tokens, "every running decode fits in a step");
  ensure(limits.context <= std::uint64_t{limits.pages} * limits.page_tokens,
         "a sequence that runs alone fits the pool");
}

const char* chunked_scheduler::problem_with(const sequence_start& start) const {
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

std::vector<sequence_update> chunked_scheduler::apply(orders received) {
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
      waiting_.insert(last_job_);
    }
  }
  for (const auto& [lease, credit] : received.credits)
    if (const auto found = by_lease_.find({received.from, lease}); found != by_lease_.end()) {
      jobs_.at(found->second).work.credit = credit;
      if (!running_.contains(found->second))
        waiting_.insert(found->second);
    }
  for (const lease_id lease : received.cancels)
    if (const auto found = by_lease_.find({received.from, lease}); found != by_lease_.end())
      remove(found->second);
  return refusals;
}

void chunked_scheduler::drop(address lost) {
  for (auto place = jobs_.begin(); place != jobs_.end();) {
    const auto& [id, each] = *place++;
    if (lost.covers(each.dispatcher))
      remove(id);
  }
}

chunked_scheduler::updates chunked_scheduler::drop_all(hand_back how, const std::string& reason) {
  updates dropped;
  while (!jobs_.empty()) {
    const auto& [id, each] = *jobs_.begin();
    dropped[each.dispatcher].push_back({.lease = each.lease, .failure = reason, .returned = how});
    remove(id);
  }
  return dropped;
}

/// A conversation's next turn starts with this prompt, though a template may rewrite its very end.
void chunked_scheduler::remember_prefix(const sequence& work) {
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
void chunked_scheduler::set_aside(job_id id) {
  job& leaving = jobs_.at(id);
  pool_.release(leaving.chain);
  leaving.computed = 0;
  leaving.evicted = true;
  running_.erase(id);
}

void chunked_scheduler::remove(job_id id) {
  set_aside(id);
  const job& removed = jobs_.at(id);
  served_ += removed.answered ? 1 : 0;
  by_lease_.erase({removed.dispatcher, removed.lease});
  waiting_.erase(id);
  jobs_.erase(id);
}

/// The row before the next position to report must be computed, to have its logits.
void chunked_scheduler::take_cached(job& taker) {
  const std::uint32_t cached =
      pool_.take_cached(taker.chain, std::span(taker.work.tokens).first(taker.work.reported - 1));
  if (cached <= taker.computed)
    return;
  if (!taker.evicted)
    taker.unreported_hits += cached - taker.computed;
  taker.computed = cached;
}

/// Returns whether any sequence was evicted.
bool chunked_scheduler::schedule_decodes() {
  bool evicted = false;
  for (auto place = running_.begin(); place != running_.end();) {
    const job_id id = *place;
    job& next = jobs_.at(id);
    if (next.gap() > 1) {
      ++place;
    } else if (pool_.grow(next.chain, next.target())) {
      in_flight_.push_back({id, 1});
      ++place;
    } else {
      const job_id newest = *running_.rbegin();
      set_aside(newest);
      waiting_.insert(newest);
      evicted = true;
      place = running_.lower_bound(id);
    }
  }
  return evicted;
}

void chunked_scheduler::admit() {
  while (!waiting_.empty() && running_.size() < limits_.batch_size) {
    job& oldest = jobs_.at(*waiting_.begin());
    pool_.take_cached(oldest.chain, std::span(oldest.work.tokens).first(oldest.work.reported - 1));
    // A spare page for each running sequence keeps a newcomer from being evicted at once.
    if (!pool_.grow(oldest.chain, oldest.target(), running_.size())) {
      pool_.release(oldest.chain);
      return;
    }
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

/// Half of the budget is the oldest prompt's, so that it ends; the rest goes shortest first, so
/// that short prompts do not wait for long ones.
void chunked_scheduler::schedule_prompts() {
  std::vector<std::pair<std::uint32_t, piece>> prompts; // With their gaps.
  for (const job_id id : running_) {
    if (std::ranges::binary_search(in_flight_, id, {}, &piece::id))
      continue;
    take_cached(jobs_.at(id)); // Another sequence may have computed its prefix meanwhile.
    prompts.push_back({jobs_.at(id).gap(), {id, 0}});
  }
  if (prompts.empty())
    return;
  auto budget = static_cast<std::uint32_t>(limits_.batch_tokens - in_flight_.size());
  const auto give = [&budget](std::pair<std::uint32_t, piece>& prompt, std::uint32_t most) {
    const std::uint32_t tokens = std::min(prompt.first - prompt.second.tokens, most);
    prompt.second.tokens += tokens;
    budget -= tokens;
  };
  give(prompts.front(), (budget + 1) / 2);
  std::ranges::stable_sort(prompts, {}, [](const auto& prompt) { return prompt.first; });
  for (auto& prompt : prompts) {
    give(prompt, budget);
    if (prompt.second.tokens > 0)
      in_flight_.push_back(prompt.second);
  }
}

step_entry chunked_scheduler::entry_for(const job& source, std::uint32_t tokens) {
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

step chunked_scheduler::next_step() {
  ensure(in_flight_.empty(), "one step runs at a time");
  if (const bool evicted = schedule_decodes(); !evicted || running_.empty())
    admit();
  schedule_prompts();
  step planned;
  planned.entries.reserve(in_flight_.size());
  for (const auto& [id, tokens] : in_flight_)
    planned.entries.push_back(entry_for(jobs_.at(id), tokens));
  return planned;
}

chunked_scheduler::updates chunked_scheduler::complete(step_result result) {
  const std::vector<piece> pieces = std::exchange(in_flight_, {});
  ensure(!result.failure.empty() || result.entries.size() == pieces.size(),
         "each entry has a result");
  updates made;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const job_id id = pieces[index].id;
    const auto found = jobs_.find(id);
    if (found == jobs_.end())
      continue;
    job& done = found->second;
    sequence& work = done.work;
    sequence_update& update = made[done.dispatcher].emplace_back(
        sequence_update{done.lease, std::exchange(done.unreported_hits, 0), {}, result.failure});
    if (!result.failure.empty()) {
      remove(id);
      continue;
    }
    update.tokens = std::move(result.entries[index].tokens);
    done.computed += pieces[index].tokens;
    if (!update.tokens.empty() && !std::exchange(done.answered, true))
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
      made[done.dispatcher].push_back({.lease = done.lease, .returned = hand_back::moved});
      remove(id);
    } else if (work.reported >= work.credit) { // A slow reader holds neither pages nor a place.
      set_aside(id);
    }
  }
  return made;
}

instance_load chunked_scheduler::load() const {
  instance_load load{.running = static_cast<std::uint32_t>(running_.size()),
                     .waiting = static_cast<std::uint32_t>(jobs_.size() - running_.size()),
                     .served = served_,
                     .kv_used_tokens = std::uint64_t{pool_.used()} * limits_.page_tokens,
                     .recent_prefixes = recent_prefixes_};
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
