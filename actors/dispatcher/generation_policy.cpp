#include "actors/dispatcher/generation_policy.hpp"

#include "messages/prefixes.hpp"

#include <fmt/core.h>

#include <utility>

namespace troupe {

using cause = request_failure::kind;

void generation_policy::generate(submit_request&& submission, instant now) {
  const request_id id = submission.id;
  if (capacity_.is_severed) {
    submission.sink->fail({cause::unavailable, capacity_.shortage, std::chrono::seconds(5)});
    return;
  }
  const std::uint64_t copies = copied_bytes(submission.request);
  const std::uint64_t most = max_copied_bytes - (copies > small_copies ? kept_copied_bytes : 0);
  if (copied_bytes_ + copies > most) {
    submission.sink->fail(
        {cause::queue_full,
         fmt::format("The queue is full: its replies' prompts and grammars would pass {}.",
                     format_size(most)),
         std::chrono::seconds(1)});
    return;
  }
  if (!admit(id, *submission.sink, now))
    return;
  copied_bytes_ += copies;
  request_state& state = requests_[id] = {std::move(submission)};
  const generation_request& request = state.submission.request;
  state.last_progress = &admission_.last_progress(id);
  state.unfinished = request.prompts.size() * request.choices;
  for (std::uint32_t choice = 0; choice < state.unfinished; ++choice)
    state.choices.push_back({generation(request, choice, *tokenizer_)});
  for (const prompt& each : request.prompts)
    state.usage.prompt += each.tokens.size();
  for (std::uint32_t choice = 0; choice < state.choices.size(); choice += request.choices)
    begin(state, choice);
  finish_if_done(state);
}

void generation_policy::begin(request_state& state, std::uint32_t choice) {
  choice_state& chosen = state.choices[choice];
  const generation& reply = chosen.reply;
  ++chosen.attempts;
  if (!reply.needs_instance()) {
    advance(state, choice, {});
    return;
  }
  const generation_request& request = state.submission.request;
  // Room for the whole limit would tie every open-ended chat to the largest instance. One that is
  // outgrown requeues the sequence.
  const std::uint32_t limit = reply.end() - reply.length();
  const std::uint32_t expected = expected_reply(limit);
  const prompt& asked = request.prompts[choice / request.choices];
  chosen.lease = attempts_.begin({.prompt_tokens = reply.length(),
                                  .reply_tokens = expected,
                                  .context = reply.length() + expected,
                                  .prefixes = prefix_hashes(asked.tokens, request.cache_salt),
                                  .reply_limit = asked.is_open_ended ? expected : limit,
                                  .keeps_together = chosen.attempts > 1,
                                  .precision = chosen.precision});
  by_lease_[chosen.lease] = {&state, choice};
}

void generation_policy::send(const lease_grant& grant, instant) {
  choice_attempt& granted = by_lease_.at(grant.lease);
  choice_state& choice = granted.state->choices[granted.choice];
  granted.nodes = grant.nodes;
  granted.nodes.resize(grant.stages.size() + 1);
  choice.precision = grant.precision;
  choice.credit = choice.reply.length() + credit_window;
  sequence work = choice.reply.remaining_work(choice.credit);
  work.label = granted.state->submission.label;
  work.request = granted.state->submission.id;
  work.was_evicted = choice.was_evicted;
  attempts_.orders_for(grant.stages.front().instance)
      .starts.push_back({grant.lease, grant.stages, std::move(work), grant.decode_instance});
  // The others may be out of reach already, which an empty packet shows by bouncing.
  for (const stage& part : grant.stages)
    attempts_.orders_for(part.instance);
  if (grant.decode_instance.is_set())
    attempts_.orders_for(grant.decode_instance);
}

void generation_policy::receive(step_report report, instant now) {
  ++reports_;
  for (sequence_update& update : report.updates)
    follow(report.from, std::move(update), now);
}

void generation_policy::follow(address from, sequence_update update, instant now) {
  const auto found = by_lease_.find(update.lease);
  if (found == by_lease_.end()) {
    if (update.taken_over) // The cancellation got there before the sequence did.
      attempts_.orders_for(from).cancels.push_back(update.lease);
    return;
  }
  choice_attempt& current = found->second;
  const std::uint32_t choice = current.choice;
  request_state& state = *current.state;
  if (update.requeued != requeue::no) {
    attempt_loss loss = attempt_loss::of(update.lease, update.requeued, update.failure, from);
    if (update.culprit.is_set())
      loss.witness = std::exchange(loss.culprit, update.culprit);
    state.choices[choice].was_evicted |= update.requeued == requeue::moved;
    retry(loss, now);
    return;
  }
  if (!update.failure.empty()) {
    fail(state.submission.id, {cause::internal, update.failure});
    return;
  }
  const address decode_instance =
      current.has_first_token ? address{} : attempts_.decode_instance_of(update.lease);
  if (decode_instance.is_set() && from == decode_instance) {
    current.early.push_back(std::move(update));
    return;
  }
  if (update.taken_over) {
    attempts_.note_takeover(update.lease);
    state.submission.sink->served_by(std::span(current.nodes).last(1));
  }
  *state.last_progress = now;
  // A step counts once, however many of the request's sequences it held.
  if (update.step_ns > 0 && std::exchange(state.timed_report, reports_) != reports_)
    state.submission.sink->computed_for(duration(update.step_ns));
  // A prompt counts once, so a sibling's or a replay's hit on it is not the client's.
  if (choice % state.submission.request.choices == 0 && state.choices[choice].attempts == 1)
    state.usage.cached += update.cached_tokens;
  std::vector<sequence_update> early;
  if (!current.has_first_token &&
      state.choices[choice].reply.is_answered_by(update.tokens.size())) {
    current.has_first_token = true;
    attempts_.note_first_token(update.lease);
    state.submission.sink->served_by(std::span(current.nodes).first(current.nodes.size() - 1));
    early.swap(current.early);
  }
  advance(state, choice, std::move(update.tokens));
  finish_if_done(state);
  for (sequence_update& held : early)
    follow(decode_instance, std::move(held), now);
}

void generation_policy::advance(request_state& state, std::uint32_t choice,
                                std::vector<scored_token> tokens) {
  choice_state& chosen = state.choices[choice];
  const std::optional<choice_delta> delta = chosen.reply.accept(std::move(tokens));
  if (!delta)
    return;
  if (!std::exchange(state.has_first_token, true))
    admission_.note_first_token(state.submission.id);
  state.usage.completion += delta->tokens.size();
  state.usage.thought += delta->thought_tokens;
  if (!state.submission.sink->deliver(*delta, state.usage))
    state.reader_behind = true;
  if (chosen.reply.finished()) {
    --state.unfinished;
    // Only the dispatcher knows of stop strings, so any end short of the limit is passed on.
    if (chosen.lease != 0 && !chosen.reply.needs_instance())
      attempts_.note_done(chosen.lease);
    end_attempt(chosen, lease_outcome::success);
  } else if (!state.reader_behind) {
    top_up(chosen);
  }
  // A prompt's other replies wait for its first, and then find the prompt in the prefix cache.
  const std::uint32_t siblings = state.submission.request.choices;
  if (choice % siblings == 0 && siblings > 1 && state.choices[choice + 1].attempts == 0)
    for (std::uint32_t sibling = 1; sibling < siblings; ++sibling)
      begin(state, choice + sibling);
}

void generation_policy::top_up(choice_state& choice) {
  const std::uint32_t length = choice.reply.length();
  if (choice.credit == 0 || choice.credit >= choice.reply.end() ||
      choice.credit > length + credit_window / 2)
    return;
  choice.credit = length + credit_window;
  attempts_.orders_for(attempts_.instance_of(choice.lease))
      .credits.push_back({choice.lease, choice.credit});
}

void generation_policy::resume(request_id id, instant now) {
  const auto found = requests_.find(id);
  if (found == requests_.end())
    return;
  found->second.reader_behind = false;
  admission_.last_progress(id) = now;
  for (choice_state& choice : found->second.choices)
    top_up(choice);
}

void generation_policy::end_attempt(choice_state& choice, lease_outcome outcome) {
  attempts_.end({choice.lease, outcome, choice.reply.length()});
  by_lease_.erase(std::exchange(choice.lease, 0));
  choice.credit = 0;
}

void generation_policy::retry(const attempt_loss& loss, instant) {
  request_state& state = *by_lease_.at(loss.lease).state;
  const std::uint32_t choice = by_lease_.at(loss.lease).choice;
  choice_state& chosen = state.choices[choice];
  const auto given_up = attempts_.lose(loss, {&state.submission.label, 1}, chosen.failures);
  end_attempt(chosen, lease_outcome::cancelled);
  if (given_up)
    fail(state.submission.id, *given_up);
  else
    begin(state, choice);
}

void generation_policy::finish_if_done(const request_state& state) {
  if (state.unfinished == 0) {
    state.submission.sink->finish(state.usage);
    remove(state.submission.id);
  }
}

void generation_policy::time_out(admission::expiry late, instant) {
  if (!capacity_.shortage.empty())
    late.failure.message += " " + capacity_.shortage;
  fail(late.id, late.failure);
}

void generation_policy::fail(request_id id, const request_failure& failure) {
  requests_.at(id).submission.sink->fail(failure);
  remove(id);
}

void generation_policy::remove(request_id id) {
  request_state& state = requests_.at(id);
  for (choice_state& choice : state.choices)
    end_attempt(choice, lease_outcome::cancelled);
  admission_.remove(id);
  copied_bytes_ -= copied_bytes(state.submission.request);
  requests_.erase(id);
}

} // namespace troupe
