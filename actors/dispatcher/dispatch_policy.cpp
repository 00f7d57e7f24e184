#include "actors/dispatcher/dispatch_policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;
using cause = request_failure::kind;

/// What a reply is taken to add when it is leased: its limit says little of its length.
constexpr std::uint32_t typical_reply_tokens = 256;

} // namespace

dispatch_policy::dispatch_policy(address self, const admission_settings& settings,
                                 const tokenizer& tokens)
    // Leases differ from a predecessor's too, since a balancer may still grant those.
    : self_(self), settings_(settings), tokenizer_(&tokens), last_lease_(lease_id{self.id} << 40) {}

void dispatch_policy::submit(submit_request submission, instant now) {
  if (closed_) {
    submission.sink->fail({cause::unavailable, *closed_});
    return;
  }
  if (queue_.size() >= settings_.max_queue) {
    submission.sink->fail(
        {cause::queue_full,
         fmt::format("The queue is full: {} requests are waiting (--max-queue).", queue_.size()),
         retry_delay(now)});
    return;
  }
  const request_id id = submission.id;
  request_state& state = requests_[id];
  state.request = std::move(submission.request);
  state.sink = std::move(submission.sink);
  state.arrival = state.last_progress = now;
  state.unfinished = state.request.prompts.size() * state.request.choices;
  for (std::uint32_t choice = 0; choice < state.unfinished; ++choice)
    state.choices.push_back({generation(state.request, choice, *tokenizer_)});
  for (const prompt& each : state.request.prompts)
    state.usage.prompt += each.tokens.size();
  queue_.emplace(now, id);
  list_deadline(id, state);
  for (std::uint32_t choice = 0; choice < state.choices.size(); choice += state.request.choices)
    begin(id, state, choice);
  finish_if_done(id);
}

/// The oldest request's wait is the best guess at how long the queue takes to turn over. Clients
/// ignore a delay of more than a minute.
duration dispatch_policy::retry_delay(instant now) const {
  return std::clamp<duration>(queue_.empty() ? 0s : now - queue_.begin()->first, 1s, 60s);
}

void dispatch_policy::begin(request_id id, request_state& state, std::uint32_t choice) {
  choice_state& chosen = state.choices[choice];
  chosen.begun = true;
  if (!chosen.reply.needs_instance()) {
    advance(id, state, choice, {});
    return;
  }
  chosen.lease = ++last_lease_;
  attempts_[chosen.lease] = {id, choice};
  ask_for_lease(chosen.lease);
}

void dispatch_policy::ask_for_lease(lease_id lease) {
  const attempt& waiting = attempts_.at(lease);
  const generation& reply = requests_.at(waiting.request).choices[waiting.choice].reply;
  decisions_.leases.requests.push_back(
      {lease, std::min(reply.end(), reply.length() + typical_reply_tokens), reply.end()});
}

void dispatch_policy::start(const lease_grant& grant) {
  const auto found = attempts_.find(grant.lease);
  if (found == attempts_.end()) {
    decisions_.leases.ends.push_back({grant.lease});
    return;
  }
  attempt& granted = found->second;
  if (granted.instance) // Both a balancer that died and its successor granted it.
    return;
  const generation& reply = requests_.at(granted.request).choices[granted.choice].reply;
  granted.instance = grant.stages.front().instance;
  granted.credit = reply.length() + credit_window;
  orders_for(*granted.instance)
      .starts.push_back({grant.lease, grant.stages, reply.remaining_work(granted.credit)});
}

void dispatch_policy::receive(step_report report, instant now) {
  for (sequence_update& update : report.updates) {
    const auto found = attempts_.find(update.lease);
    if (found == attempts_.end())
      continue;
    const request_id id = found->second.request;
    const std::uint32_t choice = found->second.choice;
    if (!update.failure.empty()) {
      fail(id, {cause::internal, update.failure});
      continue;
    }
    request_state& state = requests_.at(id);
    state.last_progress = now;
    // A prompt counts once, so a sibling's or a replay's hit on it is not the client's.
    if (choice % state.request.choices == 0 && state.choices[choice].replays == 0)
      state.usage.cached += update.cached_tokens;
    advance(id, state, choice, std::move(update.tokens));
    finish_if_done(id);
  }
}

void dispatch_policy::advance(request_id id, request_state& state, std::uint32_t choice,
                              std::vector<scored_token> tokens) {
  choice_state& chosen = state.choices[choice];
  const std::optional<choice_delta> delta = chosen.reply.accept(std::move(tokens));
  if (!delta)
    return;
  if (!std::exchange(state.has_first_token, true))
    queue_.erase({state.arrival, id});
  state.usage.completion += delta->tokens.size();
  if (!state.sink->deliver(*delta, state.usage))
    state.reader_behind = true;
  if (chosen.reply.finished()) {
    --state.unfinished;
    end_attempt(chosen, lease_outcome::success);
  } else if (!state.reader_behind) {
    top_up(chosen);
  }
  // A prompt's other replies wait for its first, and then find the prompt in the prefix cache.
  const std::uint32_t siblings = state.request.choices;
  if (choice % siblings == 0 && siblings > 1 && !state.choices[choice + 1].begun)
    for (std::uint32_t sibling = 1; sibling < siblings; ++sibling)
      begin(id, state, choice + sibling);
}

void dispatch_policy::top_up(const choice_state& choice) {
  if (choice.lease == 0)
    return;
  attempt& running = attempts_.at(choice.lease);
  const std::uint32_t length = choice.reply.length();
  if (running.instance && running.credit < choice.reply.end() &&
      running.credit <= length + credit_window / 2) {
    running.credit = length + credit_window;
    orders_for(*running.instance).credits.push_back({choice.lease, running.credit});
  }
}

void dispatch_policy::resume(request_id id, instant now) {
  const auto found = requests_.find(id);
  if (found == requests_.end())
    return;
  found->second.reader_behind = false;
  found->second.last_progress = now;
  for (const choice_state& choice : found->second.choices)
    top_up(choice);
}

void dispatch_policy::end_attempt(choice_state& choice, lease_outcome outcome) {
  const auto ended = attempts_.extract(std::exchange(choice.lease, 0));
  if (!ended)
    return;
  decisions_.leases.ends.push_back({ended.key(), outcome, choice.reply.length()});
  // Only the dispatcher knows of stop strings, so any end short of the limit is passed on.
  const bool ran_out = outcome == lease_outcome::success && !choice.reply.needs_instance();
  if (ended.mapped().instance && outcome != lease_outcome::failure && !ran_out)
    orders_for(*ended.mapped().instance).cancels.push_back(ended.key());
}

void dispatch_policy::replay(lease_id lease, lease_outcome outcome) {
  const auto found = attempts_.find(lease);
  if (found == attempts_.end()) // Its request has just failed.
    return;
  const attempt lost = found->second;
  request_state& state = requests_.at(lost.request);
  choice_state& choice = state.choices[lost.choice];
  end_attempt(choice, outcome);
  if (++choice.replays <= max_replays)
    begin(lost.request, state, lost.choice);
  else
    fail(lost.request,
         {cause::internal,
          fmt::format("The request was given up after {} instances failed while running it.",
                      choice.replays)});
}

void dispatch_policy::lose_instance(address instance) {
  for (const auto& [lease, each] : std::map(attempts_))
    if (each.instance == instance)
      replay(lease, lease_outcome::failure);
}

void dispatch_policy::lose_link() {
  for (const auto& [lease, each] : std::map(attempts_))
    if (each.instance)
      replay(lease, lease_outcome::cancelled);
}

void dispatch_policy::lose_balancer() {
  for (const auto& [lease, each] : attempts_)
    if (!each.instance)
      ask_for_lease(lease);
}

void dispatch_policy::cancel(request_id id) {
  if (requests_.contains(id))
    remove(id);
}

void dispatch_policy::finish_if_done(request_id id) {
  if (const request_state& state = requests_.at(id); state.unfinished == 0) {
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
    end_attempt(choice, lease_outcome::cancelled);
  queue_.erase({state.arrival, id});
  deadlines_.erase({state.listed_deadline, id});
  requests_.erase(id);
}

void dispatch_policy::close(const std::string& reason) {
  closed_ = reason;
  while (!requests_.empty())
    fail(requests_.begin()->first, {cause::unavailable, reason});
}

void dispatch_policy::list_deadline(request_id id, request_state& state) {
  deadlines_.erase({state.listed_deadline, id});
  state.listed_deadline = state.last_progress + settings_.request_timeout;
  if (settings_.max_latency && !state.has_first_token)
    state.listed_deadline = std::min(state.listed_deadline, state.arrival + *settings_.max_latency);
  deadlines_.emplace(state.listed_deadline, id);
}

void dispatch_policy::expire(instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const request_id id = deadlines_.begin()->second;
    request_state& state = requests_.at(id);
    list_deadline(id, state);
    if (state.listed_deadline > now)
      continue;
    const bool stalled = state.last_progress + settings_.request_timeout <= now;
    fail(id, {cause::too_late,
              stalled ? fmt::format("The request made no progress for {} (--request-timeout).",
                                    format_duration(settings_.request_timeout))
                      : fmt::format("The request had no first token within {} (--max-latency).",
                                    format_duration(*settings_.max_latency)),
              retry_delay(now)});
  }
}

std::optional<instant> dispatch_policy::next_deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

orders& dispatch_policy::orders_for(address instance) {
  return decisions_.mail.try_emplace(instance, orders{self_, instance}).first->second;
}

dispatch_decisions dispatch_policy::take_decisions() {
  return std::exchange(decisions_, {});
}

} // namespace troupe
