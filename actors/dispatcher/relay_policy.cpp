#include "actors/dispatcher/relay_policy.hpp"

#include "api/relay/relay_reply.hpp"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;
using cause = request_failure::kind;

} // namespace

relay_policy::relay_policy(std::string service, address self, const admission_settings& settings)
    : request_policy(self), service_(std::move(service)), settings_(settings),
      admission_(settings) {}

relay_policy::~relay_policy() {
  while (!requests_.empty())
    fail(requests_.begin()->second,
         {cause::unavailable, "The server dropped the request: it is stopping or restarting.", 1s});
}

void relay_policy::relay(submit_relay submission, instant now) {
  const request_id id = submission.id;
  if (const auto refusal = admission_.admit(id, now)) {
    submission.client->respond(api_error(*refusal).response());
    return;
  }
  const request_size size = estimate_size(submission.body);
  request_state state{std::move(submission), size, {0, engine_response(service_)}};
  begin_attempt(requests_.emplace(id, std::move(state)).first->second);
}

void relay_policy::begin_attempt(request_state& state) {
  state.current = {++last_lease_, engine_response(service_)};
  leases_[last_lease_] = state.request.id;
  ask_for_lease(state);
}

void relay_policy::ask_for_lease(const request_state& state) {
  decisions_.leases.requests.push_back({.lease = state.current.lease,
                                        .prompt_tokens = state.size.prompt_tokens,
                                        .reply_tokens = state.size.reply_tokens,
                                        .avoid = {state.avoid.begin(), state.avoid.end()}});
}

void relay_policy::start(const lease_grant& grant, instant now) {
  const auto found = leases_.find(grant.lease);
  if (found == leases_.end()) {
    decisions_.leases.ends.push_back({grant.lease});
    return;
  }
  request_state& state = requests_.at(found->second);
  if (state.current.instance) // Both a balancer that died and its successor granted it.
    return;
  const address instance = grant.stages.front().instance;
  if (auto refusal = std::exchange(state.refusal, std::nullopt)) {
    if (state.avoid.contains(instance)) {
      answer(state, std::move(*refusal));
      return;
    }
    refusals_due_.erase({state.refusal_due, state.request.id});
  }
  // Unless it is streamed, its first token cannot be seen, and a long reply must not count as late.
  if (settings_.max_latency && !asks_for_stream(state.request.body))
    admission_.note_first_token(state.request.id);
  state.current.instance = instance;
  state.current.credit = credit_window_kib;
  state.current.heard = now;
  const std::string& written = state.request.body;
  const bool as_written = take_one_limit_.contains(instance) || state.objectors.contains(instance);
  std::string body = as_written ? written : with_both_limits(written);
  state.current.copied_limit = body != written;
  orders_for(instance).relays.push_back({grant.lease, service_, state.request.path, std::move(body),
                                         credit_window_kib, state.request.label});
}

void relay_policy::receive(step_report report, instant now) {
  for (const relay_update& update : report.relayed)
    if (const auto found = leases_.find(update.lease); found != leases_.end())
      advance(requests_.at(found->second), update, now);
}

void relay_policy::advance(request_state& state, const relay_update& update, instant now) {
  engine_response& response = state.current.response;
  const bool had_begun = response.begun();
  state.current.heard = now;
  if (!update.bytes.empty())
    admission_.note_progress(state.request.id, now);
  if (std::string events = response.take(update); !events.empty())
    state.reader_behind =
        !state.request.client->stream(std::move(events), false) || state.reader_behind;
  if (const auto& engine = state.current.instance;
      engine && response.status() == 200 && state.objectors.contains(*engine))
    take_one_limit_.insert(*engine);
  if (response.begun() && !had_begun) {
    admission_.note_first_token(state.request.id);
    decisions_.leases.first_tokens.push_back(update.lease);
    std::string().swap(state.request.body); // There can be no retry now.
  }
  if (response.too_long())
    fail(state, {cause::internal, "The upstream engine sent a body or an event of more than " +
                                      format_size(engine_response::max_bytes) + "."});
  else if (update.last || update.requeued != requeue::no)
    conclude(state, update, now);
  else
    top_up(state);
}

/// The engine's side of the attempt has ended.
void relay_policy::conclude(request_state& state, const relay_update& update, instant now) {
  engine_response& response = state.current.response;
  const std::optional<address> engine = std::exchange(state.current.instance, std::nullopt);
  if (engine)
    state.avoid.insert(*engine);
  const unsigned status = response.status();
  if (response.streamed() && (response.closed() || (update.last && response.finished()))) {
    state.request.client->stream({}, true);
    remove(state);
  } else if (update.requeued == requeue::moved) {
    end_attempt(state, lease_outcome::cancelled);
    retry(state, update.failure, now);
  } else if (response.streamed() || !update.last) {
    const std::string reason =
        update.last ? "its stream ended before the reply did" : update.failure;
    ++state.failures;
    end_attempt(state, lease_outcome::failure, reason);
    retry(state, reason, now);
  } else if (says_full(status) || is_engine_fault(status)) {
    state.refusal = response.take_whole();
    if (is_engine_fault(status)) {
      ++state.failures;
      end_attempt(state, lease_outcome::failure,
                  "it answered with status " + std::to_string(status));
    } else {
      end_attempt(state, lease_outcome::cancelled);
    }
    retry(state, {}, now);
  } else {
    net::outgoing_response whole = response.take_whole();
    // A quick refusal says nothing of the engine's speed.
    end_attempt(state, status / 100 == 2 ? lease_outcome::success : lease_outcome::cancelled);
    if (engine && status == 400 && state.current.copied_limit &&
        objects_to_both_limits(whole.body)) {
      state.objectors.insert(*engine);
      state.avoid.erase(*engine);
      begin_attempt(state);
    } else {
      answer(state, std::move(whole));
    }
  }
}

/// Follows `end_attempt`.
void relay_policy::retry(request_state& state, const std::string& reason, instant now) {
  if (state.current.response.begun()) {
    fail(state, {cause::unavailable, "The upstream engine's reply broke off: " + reason + "."});
  } else if (state.failures <= max_retries) {
    if (state.refusal) {
      state.refusal_due = now + refusal_timeout;
      refusals_due_.emplace(state.refusal_due, state.request.id);
    }
    begin_attempt(state);
  } else {
    fail(state, {cause::unavailable,
                 "The request was given up after " + std::to_string(state.failures) +
                     " attempts on upstream engines. The last one failed: " + reason + ".",
                 1s});
  }
}

void relay_policy::end_attempt(request_state& state, lease_outcome outcome, std::string reason) {
  attempt& ended = state.current;
  if (leases_.erase(ended.lease) == 0)
    return;
  // A whole stream is a success even if the client leaves before the engine has closed it.
  if (outcome == lease_outcome::cancelled && ended.response.finished() && !ended.response.erred())
    outcome = lease_outcome::success;
  if (outcome == lease_outcome::failure)
    decisions_.failovers.push_back({state.request.label, reason});
  decisions_.leases.ends.push_back(
      {ended.lease, outcome, ended.response.tokens(state.size.prompt_tokens), std::move(reason)});
  if (const auto instance = std::exchange(ended.instance, std::nullopt))
    orders_for(*instance).cancels.push_back(ended.lease);
}

void relay_policy::top_up(request_state& state) {
  attempt& running = state.current;
  const auto taken = static_cast<std::uint32_t>(running.response.bytes_received() >> 10);
  if (running.instance && !state.reader_behind && running.credit <= taken + credit_window_kib / 2) {
    running.credit = taken + credit_window_kib;
    orders_for(*running.instance).credits.push_back({running.lease, running.credit});
  }
}

void relay_policy::resume(request_id id, instant now) {
  if (const auto found = requests_.find(id); found != requests_.end()) {
    found->second.reader_behind = false;
    admission_.note_progress(id, now);
    top_up(found->second);
  }
}

void relay_policy::cancel(request_id id) {
  if (const auto found = requests_.find(id); found != requests_.end())
    remove(found->second);
}

std::vector<request_id> relay_policy::running_on(std::optional<address> peer) const {
  std::vector<request_id> ids;
  for (const auto& [id, state] : requests_)
    if (state.current.instance && (!peer || peer->covers(*state.current.instance)))
      ids.push_back(id);
  return ids;
}

void relay_policy::lose_instances(address peer, bool bounced, instant now) {
  const std::string reason = "its node is out of reach";
  for (const request_id id : running_on(peer)) {
    request_state& state = requests_.at(id);
    state.failures += bounced ? 0 : 1;
    state.current.instance.reset(); // A cancellation would only bounce.
    end_attempt(state, lease_outcome::failure, reason);
    retry(state, reason, now);
  }
}

void relay_policy::lose_link(instant now) {
  for (const request_id id : running_on(std::nullopt)) {
    request_state& state = requests_.at(id);
    end_attempt(state, lease_outcome::cancelled);
    retry(state, "this node's link restarted", now);
  }
}

void relay_policy::lose_balancer() {
  for (const auto& [id, state] : requests_)
    if (!state.current.instance)
      ask_for_lease(state);
}

void relay_policy::answer(request_state& state, net::outgoing_response response) {
  state.request.client->respond(std::move(response));
  remove(state);
}

/// An engine's own refusal says more than `failure` can.
void relay_policy::fail(request_state& state, const request_failure& failure) {
  const engine_response& response = state.current.response;
  if (!response.begun()) {
    answer(state, state.refusal.value_or(api_error(failure).response()));
    return;
  }
  // After the headers, only an event can say so: clients take a bare end as success.
  state.request.client->stream(
      response.closed() ? ""
                        : error_event(state.request.path, api_error(failure), response.events()),
      true);
  remove(state);
}

void relay_policy::remove(request_state& state) {
  const request_id id = state.request.id;
  end_attempt(state, lease_outcome::cancelled);
  admission_.remove(id);
  refusals_due_.erase({state.refusal_due, id});
  requests_.erase(id);
}

void relay_policy::expire(instant now) {
  while (!refusals_due_.empty() && refusals_due_.begin()->first <= now) {
    request_state& state = requests_.at(refusals_due_.begin()->second);
    answer(state, std::move(*state.refusal));
  }
  for (const auto& [id, failure] : admission_.expire(now)) {
    request_state& state = requests_.at(id);
    // An engine whose worker hangs may still pass its health checks.
    if (state.current.instance && !state.reader_behind &&
        state.current.heard + settings_.request_timeout / 2 <= now)
      end_attempt(state, lease_outcome::failure,
                  "it sent nothing for " + format_duration(now - state.current.heard));
    fail(state, failure);
  }
}

std::optional<instant> relay_policy::next_deadline() const {
  const std::optional<instant> due = admission_.next_deadline();
  if (refusals_due_.empty())
    return due;
  return std::min(due.value_or(instant::max()), refusals_due_.begin()->first);
}

} // namespace troupe
