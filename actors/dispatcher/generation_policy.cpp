#include "actors/dispatcher/generation_policy.hpp"

#include "messages/prefixes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {

using cause = request_failure::kind;

dispatch_policy::dispatch_policy(address self, const admission_settings& settings,
                                 const tokenizer& tokens)
    : request_policy(self), admission_(settings), tokenizer_(&tokens) {}

void dispatch_policy::generate(submit_request submission, instant now) {
  if (closed_) {
    submission.sink->fail({cause::unavailable, *closed_});
    return;
  }
  const std::uint64_t copies = copied_bytes(submission.request);
  if (copied_bytes_ + copies > max_copied_bytes) {
    submission.sink->fail(
        {cause::queue_full,
         fmt::format("The queue is full: its replies' prompts and grammars would pass {}.",
                     format_size(max_copied_bytes)),
         std::chrono::seconds(1)});
    return;
  }
  if (const auto refusal = admission_.admit(submission.id, now)) {
    submission.sink->fail(*refusal);
    return;
  }
  copied_bytes_ += copies;
  const request_id id = submission.id;
  request_state& state = requests_[id];
  state.request = std::move(submission.request);
  state.last_progress = &admission_.last_progress(id);
  state.sink = std::move(submission.sink);
  state.label = std::move(submission.label);
  state.unfinished = state.request.prompts.size() * state.request.choices;
  for (std::uint32_t choice = 0; choice < state.unfinished; ++choice)
    state.choices.push_back({generation(state.request, choice, *tokenizer_)});
  for (const prompt& each : state.request.prompts)
    state.usage.prompt += each.tokens.size();
  for (std::uint32_t choice = 0; choice < state.choices.size(); choice += state.request.choices)
    begin(id, state, choice);
  finish_if_done(id, state);
}

void dispatch_policy::begin(request_id id, request_state& state, std::uint32_t choice) {
  choice_state& chosen = state.choices[choice];
  ++chosen.attempts;
  if (!chosen.reply.needs_instance()) {
    advance(id, state, choice, {});
    return;
  }
  chosen.lease = ++last_lease_;
  attempts_[chosen.lease] = {id, &state, choice};
  ask_for_lease(chosen.lease);
}

void dispatch_policy::ask_for_lease(lease_id lease) {
  const attempt& waiting = attempts_.at(lease);
  const request_state& state = *waiting.state;
  const choice_state& choice = state.choices[waiting.choice];
  const generation& reply = choice.reply;
  const prompt& asked = state.request.prompts[waiting.choice / state.request.choices];
  // Room for the whole limit would tie every open-ended chat to the largest instance. One that is
  // outgrown requeues the sequence.
  const std::uint32_t expected = expected_reply(reply.end() - reply.length());
  decisions_.leases.requests.push_back(
      {.lease = lease,
       .prompt_tokens = reply.length(),
       .reply_tokens = expected,
       .context = reply.length() + expected,
       .prefixes = prefix_hashes(asked.tokens, state.request.cache_salt),
       .reply_limit = reply.end() - reply.length(),
       .keeps_together = choice.attempts > 1,
       .precision = choice.precision});
}

void dispatch_policy::start(const lease_grant& grant, instant) {
  const auto found = attempts_.find(grant.lease);
  if (found == attempts_.end()) {
    decisions_.leases.ends.push_back({grant.lease});
    return;
  }
  attempt& granted = found->second;
  if (!granted.stages.empty()) // Both a balancer that died and its successor granted it.
    return;
  choice_state& choice = granted.state->choices[granted.choice];
  granted.stages = grant.stages;
  granted.decode_instance = grant.decode_instance;
  granted.nodes = grant.nodes;
  granted.nodes.resize(grant.stages.size() + 1);
  choice.precision = grant.precision;
  choice.credit = choice.reply.length() + credit_window;
  sequence work = choice.reply.remaining_work(choice.credit);
  work.label = granted.state->label;
  orders_for(grant.stages.front().instance)
      .starts.push_back({grant.lease, grant.stages, std::move(work), grant.decode_instance});
  // The others may be out of reach already, which an empty packet shows by bouncing.
  for (const stage& part : grant.stages)
    orders_for(part.instance);
  if (grant.decode_instance.is_set())
    orders_for(grant.decode_instance);
}

void dispatch_policy::receive(step_report report, instant now) {
  for (sequence_update& update : report.updates)
    follow(report.from, std::move(update), now);
}

void dispatch_policy::follow(address from, sequence_update update, instant now) {
  const auto found = attempts_.find(update.lease);
  if (found == attempts_.end()) {
    if (update.taken_over) // The cancellation got there before the sequence did.
      orders_for(from).cancels.push_back(update.lease);
    return;
  }
  attempt& current = found->second;
  const request_id id = current.request;
  const std::uint32_t choice = current.choice;
  request_state& state = *current.state;
  if (update.requeued != requeue::no) {
    const bool fault = update.requeued == requeue::failed;
    if (update.culprit.is_set()) // It may be alive, and know nothing of this.
      orders_for(update.culprit).cancels.push_back(update.lease);
    replay({update.lease, fault ? lease_outcome::failure : lease_outcome::cancelled, 0,
            update.failure, update.culprit.is_set() ? update.culprit : from},
           fault);
    return;
  }
  if (!update.failure.empty()) {
    fail(id, {cause::internal, update.failure});
    return;
  }
  if (current.decode_instance.is_set() && from == current.decode_instance &&
      !current.has_first_token) {
    current.early.push_back(std::move(update));
    return;
  }
  if (update.taken_over) {
    current.stages.front().instance = std::exchange(current.decode_instance, {});
    decisions_.leases.transfers.push_back(update.lease);
    state.sink->served_by(std::span(current.nodes).subspan(current.stages.size()));
  }
  *state.last_progress = now;
  // A prompt counts once, so a sibling's or a replay's hit on it is not the client's.
  if (choice % state.request.choices == 0 && state.choices[choice].attempts == 1)
    state.usage.cached += update.cached_tokens;
  std::vector<sequence_update> early;
  if (!current.has_first_token &&
      state.choices[choice].reply.is_answered_by(update.tokens.size())) {
    current.has_first_token = true;
    decisions_.leases.first_tokens.push_back(update.lease);
    state.sink->served_by(std::span(current.nodes).first(current.stages.size()));
    early.swap(current.early);
  }
  const address decode_instance = current.decode_instance;
  advance(id, state, choice, std::move(update.tokens));
  finish_if_done(id, state);
  for (sequence_update& held : early)
    follow(decode_instance, std::move(held), now);
}

void dispatch_policy::advance(request_id id, request_state& state, std::uint32_t choice,
                              std::vector<scored_token> tokens) {
  choice_state& chosen = state.choices[choice];
  const std::optional<choice_delta> delta = chosen.reply.accept(std::move(tokens));
  if (!delta)
    return;
  if (!std::exchange(state.has_first_token, true))
    admission_.note_first_token(id);
  state.usage.completion += delta->tokens.size();
  if (!state.sink->deliver(*delta, state.usage))
    state.reader_behind = true;
  if (chosen.reply.finished()) {
    --state.unfinished;
    end_attempt(chosen, {.outcome = lease_outcome::success});
  } else if (!state.reader_behind) {
    top_up(chosen);
  }
  // A prompt's other replies wait for its first, and then find the prompt in the prefix cache.
  const std::uint32_t siblings = state.request.choices;
  if (choice % siblings == 0 && siblings > 1 && state.choices[choice + 1].attempts == 0)
    for (std::uint32_t sibling = 1; sibling < siblings; ++sibling)
      begin(id, state, choice + sibling);
}

void dispatch_policy::top_up(choice_state& choice) {
  const std::uint32_t length = choice.reply.length();
  if (choice.credit == 0 || choice.credit >= choice.reply.end() ||
      choice.credit > length + credit_window / 2)
    return;
  choice.credit = length + credit_window;
  orders_for(attempts_.at(choice.lease).stages.front().instance)
      .credits.push_back({choice.lease, choice.credit});
}

void dispatch_policy::resume(request_id id, instant now) {
  const auto found = requests_.find(id);
  if (found == requests_.end())
    return;
  found->second.reader_behind = false;
  admission_.note_progress(id, now);
  for (choice_state& choice : found->second.choices)
    top_up(choice);
}

void dispatch_policy::end_attempt(choice_state& choice, lease_end ending) {
  choice.credit = 0;
  const auto ended = attempts_.extract(std::exchange(choice.lease, 0));
  if (!ended)
    return;
  const attempt& was = ended.mapped();
  // Only the dispatcher knows of stop strings, so any end short of the limit is passed on.
  const bool ran_out = ending.outcome == lease_outcome::success && !choice.reply.needs_instance();
  if (!was.stages.empty() && !ran_out)
    for (const address holder : {was.stages.front().instance, was.decode_instance})
      if (holder.is_set() && (ending.outcome != lease_outcome::failure || holder != ending.culprit))
        orders_for(holder).cancels.push_back(ended.key());
  ending.lease = ended.key();
  ending.size = choice.reply.length();
  decisions_.leases.ends.push_back(std::move(ending));
}

void dispatch_policy::replay(const lease_end& ending, bool counts) {
  const auto found = attempts_.find(ending.lease);
  if (found == attempts_.end()) // Its request has just failed.
    return;
  const attempt lost = found->second;
  request_state& state = *lost.state;
  choice_state& choice = state.choices[lost.choice];
  end_attempt(choice, ending);
  if (ending.outcome == lease_outcome::failure)
    decisions_.failovers.push_back({state.label, ending.reason});
  choice.failures += counts ? 1 : 0;
  if (choice.failures <= max_retries)
    begin(lost.request, state, lost.choice);
  else
    fail(lost.request,
         {cause::internal,
          fmt::format("The request was given up after {} instances failed under it. The last: {}.",
                      choice.failures, ending.reason)});
}

std::vector<lease_id>
dispatch_policy::leases_where(const std::function<bool(const attempt&)>& test) const {
  std::vector<lease_id> leases;
  for (const auto& [lease, each] : attempts_)
    if (test(each))
      leases.push_back(lease);
  std::ranges::sort(leases);
  return leases;
}

void dispatch_policy::lose_instances(address lost, bool bounced, instant) {
  const auto lost_part = [lost](const attempt& each) {
    for (const stage& part : each.stages)
      if (lost.covers(part.instance))
        return part.instance;
    return lost.covers(each.decode_instance) ? each.decode_instance : address{};
  };
  for (const lease_id lease :
       leases_where([&lost_part](const attempt& each) { return lost_part(each).is_set(); }))
    if (const auto found = attempts_.find(lease); found != attempts_.end())
      replay({lease, lease_outcome::failure, 0, "it ended or went out of reach",
              lost_part(found->second)},
             !bounced);
}

void dispatch_policy::lose_link(instant) {
  for (const lease_id lease :
       leases_where([](const attempt& each) { return !each.stages.empty(); }))
    replay({lease, lease_outcome::cancelled, 0, "the link crashed"}, true);
}

void dispatch_policy::lose_balancer() {
  for (const lease_id lease : leases_where([](const attempt& each) { return each.stages.empty(); }))
    ask_for_lease(lease);
}

void dispatch_policy::cancel(request_id id) {
  if (requests_.contains(id))
    remove(id);
}

void dispatch_policy::finish_if_done(request_id id, const request_state& state) {
  if (state.unfinished == 0) {
    state.sink->finish(state.usage);
    remove(id);
  }
}

void dispatch_policy::fail(request_id id, const request_failure& failure) {
  requests_.at(id).sink->fail(failure);
  remove(id);
}

void dispatch_policy::remove(request_id id) {
  request_state& state = requests_.at(id);
  for (choice_state& choice : state.choices)
    end_attempt(choice, {});
  admission_.remove(id);
  copied_bytes_ -= copied_bytes(state.request);
  requests_.erase(id);
}

void dispatch_policy::close(const std::string& reason) {
  closed_ = reason;
  while (!requests_.empty())
    fail(requests_.begin()->first, {cause::unavailable, reason});
}

void dispatch_policy::expire(instant now) {
  for (auto& [id, failure] : admission_.expire(now)) {
    if (!capacity_.shortage.empty())
      failure.message += " " + capacity_.shortage;
    fail(id, failure);
  }
}

} // namespace troupe
