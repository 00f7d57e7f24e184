#include "actors/dispatcher/relay_policy.hpp"

#include "api/relay/chat_bridge.hpp"
#include "api/relay/engine_errors.hpp"
#include "api/relay/engine_usage.hpp"

#include <algorithm>

namespace troupe {
namespace {

using cause = request_failure::kind;

constexpr const char* chat_path = "/v1/chat/completions";

bool is_completion(std::string_view path) {
  return path == chat_path || path == "/v1/completions";
}

} // namespace

void relay_policy::relay(submit_relay&& submission, instant now) {
  const request_id id = submission.id;
  const chat_bridge* bridge = submission.bridge.get();
  const std::size_t bytes = bridge != nullptr && !bridge->refusal() ? bridge->request().size() : 0;
  if (bridged_bytes_ + bytes > max_bridged_bytes) {
    submission.sink->fail({cause::queue_full,
                           "The queue is full: its requests as chat completions would pass " +
                               format_size(max_bridged_bytes) + ".",
                           std::chrono::seconds(1)});
    return;
  }
  if (!admit(id, *submission.sink, now))
    return;
  const request_size size = estimate_size(submission.body);
  request_state state{std::move(submission), size, {0, engine_response(service_)}};
  bridged_bytes_ += state.bridged_bytes = bytes;
  begin(requests_.emplace(id, std::move(state)).first->second);
}

lease_id relay_policy::seek_engine(const request_state& state, bool needs_another) {
  lease_request request{.prompt_tokens = state.size.prompt_tokens,
                        .reply_tokens = state.size.reply_tokens,
                        .prefixes = state.submission.prefixes,
                        .avoid = {state.avoid.begin(), state.avoid.end()},
                        .must_avoid = needs_another};
  if (state.has_begun)
    request.engine = state.continuation->engine();
  const lease_id lease = attempts_.begin(std::move(request));
  by_lease_[lease] = state.submission.id;
  return lease;
}

void relay_policy::begin(request_state& state) {
  by_lease_.erase(state.current.lease);
  state.current = {seek_engine(state, state.has_begun), engine_response(service_)};
}

void relay_policy::end_search_at(request_state& state, std::optional<instant> due) {
  searches_due_.erase({state.search_due, state.submission.id});
  if (due)
    searches_due_.emplace(state.search_due = *due, state.submission.id);
}

void relay_policy::send(const lease_grant& grant, instant now) {
  request_state& state = requests_.at(by_lease_.at(grant.lease));
  if (grant.lease == state.standby && !move_to_standby(state))
    return;
  const address instance = grant.stages.front().instance;
  end_search_at(state, std::nullopt);
  state.current.identity = grant.engine;
  if (state.has_begun) {
    state.current.form.bridged = state.submission.bridge != nullptr;
    ask_successor(state, now);
    return;
  }
  if (auto refusal = std::exchange(state.refusal, std::nullopt)) {
    if (state.avoid.contains(instance)) {
      attempts_.note_done(grant.lease);
      answer(state, std::move(*refusal));
      return;
    }
    state.current.earlier_refusal = std::move(refusal);
  }
  // Unless it is streamed, its first token cannot be seen, and a long reply must not count as late.
  if (admission_.settings().max_latency && !asks_for_stream(state.submission.body))
    admission_.note_first_token(state.submission.id);
  std::erase_if(lacks_route_, [now](const auto& each) { return each.second <= now; });
  // A request that cannot be bridged loses nothing by asking whether the route is still missing.
  state.current.form = {.bridged = lacks_route_.contains({instance, state.submission.path}) &&
                                   state.submission.bridge && !state.submission.bridge->refusal(),
                        .one_limit = refuses_both_limits_.contains(instance),
                        .uncounted = not_asked_for_usage_.contains(instance)};
  post(state, now);
}

/// Sends the request in its current form. Another form keeps the lease, and so the engine.
void relay_policy::post(request_state& state, instant now) {
  relay_attempt& attempt = state.current;
  const auto in_form = [&attempt](const std::string& path, const std::string& written) {
    upstream_query made{path, attempt.form.one_limit ? written : with_both_limits(written)};
    attempt.copied_limit = made.body != written;
    return made;
  };
  chat_bridge* bridge = state.submission.bridge.get();
  const auto bridged = [&] {
    return in_form(chat_path, bridge->request().text(!attempt.form.unlimited));
  };
  const bool is_known = !attempt.identity.model.empty() && asks_for_stream(state.submission.body);
  state.continuation.reset();
  if (is_known && bridge != nullptr && !bridge->refusal() && bridge->expects_stream())
    state.continuation = std::make_unique<reply_continuation>(
        attempt.identity, bridged(), attempt.form.bridged ? nullptr : bridge);
  upstream_query request =
      attempt.form.bridged ? bridged() : in_form(state.submission.path, state.submission.body);
  if (is_known && is_completion(state.submission.path))
    state.continuation = std::make_unique<reply_continuation>(attempt.identity, request, nullptr);
  post(state, std::move(request), now);
}

void relay_policy::post(request_state& state, upstream_query request, instant now) {
  relay_attempt& attempt = state.current;
  // llama-server counts unasked, and would move its `timings` to the chunk that is hidden.
  const bool needs_asking = is_completion(request.path) && !attempt.form.uncounted &&
                            attempt.identity.kind != engine_kind::llama_server;
  std::optional<std::string> asking = needs_asking ? asking_for_usage(request.body) : std::nullopt;
  attempt.added_usage = asking.has_value();
  // vLLM and SGLang write their other chunks in the same way whether or not they are asked.
  const hidden_usage hidden = attempt.identity.kind == engine_kind::other
                                  ? hidden_usage::chunk_and_blanks
                                  : hidden_usage::chunk;
  attempt.response = engine_response(service_, asking ? hidden : hidden_usage::none);
  attempt.credit = credit_window_kib;
  attempt.heard = now;
  relay_start order{attempt.lease,           service_,
                    std::move(request.path), std::move(asking ? *asking : request.body),
                    credit_window_kib,       state.submission.label};
  order.is_check = attempt.is_checking;
  // The next turn begins with all of this one, so the longest prefix is enough to find it by.
  if (!order.is_check && !state.submission.prefixes.empty())
    order.prefixes = {state.submission.prefixes.back()};
  attempts_.orders_for(engine_of(state)).relays.push_back(std::move(order));
}

/// Remembers the form that an engine has accepted. Its objections alone prove too little:
/// llama-server has one 404 for a missing route and for a missing model.
void relay_policy::learn(const request_state& state, instant now) {
  if (state.current.form.one_limit)
    refuses_both_limits_.insert(engine_of(state));
  if (state.current.form.uncounted)
    not_asked_for_usage_.insert(engine_of(state));
  if (state.current.form.bridged)
    lacks_route_.try_emplace({engine_of(state), state.submission.path}, now + lack_timeout);
}

void relay_policy::receive(step_report heard, instant now) {
  for (const relay_update& update : heard.relayed)
    if (const auto found = by_lease_.find(update.lease);
        found != by_lease_.end() && attempts_.instance_of(update.lease).is_set())
      advance(requests_.at(found->second), update, now);
}

void relay_policy::advance(request_state& state, const relay_update& update, instant now) {
  if (update.stalled) {
    seek_standby(state);
    return;
  }
  drop_standby(state);
  state.current.heard = now;
  if (!update.bytes.empty())
    admission_.last_progress(state.submission.id) = now;
  if (state.current.is_checking) {
    advance_check(state, update, now);
    return;
  }
  engine_response& response = state.current.response;
  const bool had_begun = response.begun();
  std::string events = response.take(update);
  if (update.status == 200 && !state.has_begun)
    learn(state, now);
  if (response.hid_timings())
    not_asked_for_usage_.insert(engine_of(state));
  chat_bridge* bridge = bridge_of(state);
  if (bridge != nullptr && response.streamed() && !bridge->expects_stream()) {
    fail(state.submission.id, {cause::internal, "The upstream engine streamed a reply unasked."});
    return;
  }
  reply_continuation* continuation = state.continuation.get();
  pass_on(state, continuation != nullptr ? continuation->take(events) : std::move(events));
  if (response.begun() && !had_begun)
    note_start(state);
  count(state);
  const unsigned status = response.status();
  if (response.too_long()) {
    fail(state.submission.id,
         {cause::internal, "The upstream engine sent a body or an event of more than " +
                               format_size(engine_response::max_bytes) + "."});
  } else if ((bridge != nullptr && bridge->has_failed()) ||
             (continuation != nullptr && continuation->has_ended())) {
    end_stream(state);
  } else if (auto reason = continuation != nullptr ? continuation->interruption() : std::nullopt) {
    pass_over(state, std::move(*reason), now);
  } else if (update.last && !response.streamed() && state.has_begun) {
    pass_over(state, "it answered with status " + std::to_string(status), now);
  } else if (update.last && !response.streamed() && !says_full(status) &&
             !is_engine_fault(status)) {
    conclude_whole(state, now);
  } else if (update.last || update.requeued != requeue::no) {
    conclude(state, update, now);
  } else {
    top_up(state);
  }
}

/// Acts on the first token of an engine's stream.
void relay_policy::note_start(request_state& state) {
  attempts_.note_first_token(state.current.lease);
  state.break_reason.clear();
  if (std::exchange(state.has_begun, true))
    return;
  if (!state.current.response.erred())
    blame_suspects(state);
  admission_.note_first_token(state.submission.id);
  std::string().swap(state.submission.body); // It cannot be tried afresh now.
  if (state.submission.bridge)
    state.submission.bridge->drop_request();
  bridged_bytes_ -= std::exchange(state.bridged_bytes, 0);
}

/// An engine has taken the request, so those that failed at it cannot plead that it was bad.
void relay_policy::blame_suspects(request_state& state) {
  for (const ban& fault : std::exchange(state.suspects, {}))
    attempts_.blame(fault, state.submission.label);
}

void relay_policy::count(request_state& state) {
  const token_usage& counted = state.current.response.usage();
  raise_usage(state.usage, state.continuation ? state.continuation->whole_usage(counted) : counted);
  state.submission.sink->count(state.usage);
}

/// Passes on the events of a stream in the form that the engine was asked in.
void relay_policy::pass_on(request_state& state, std::string events) {
  chat_bridge* bridge = bridge_of(state);
  if (!events.empty())
    pass_on_written(state, bridge != nullptr ? bridge->events(events) : std::move(events));
}

/// Passes on events that are in the client's protocol.
void relay_policy::pass_on_written(request_state& state, std::string events) {
  if (state.continuation)
    events = state.continuation->after_bridge(std::move(events));
  if (!events.empty() &&
      !state.submission.sink->stream(std::move(events), state.current.response.events()))
    state.reader_behind = true;
}

void relay_policy::end_stream(request_state& state) {
  if (chat_bridge* bridge = bridge_of(state))
    pass_on_written(state, bridge->last_events());
  state.submission.sink->end_stream();
  remove(state.submission.id);
}

/// Acts on the end of a stream, or on an attempt that has come to nothing.
void relay_policy::conclude(request_state& state, const relay_update& update, instant now) {
  engine_response& response = state.current.response;
  const address engine = engine_of(state);
  const auto retry_as = [&](requeue how, std::string reason) {
    retry(attempt_loss::of(update.lease, how, std::move(reason), engine), now);
  };
  attempts_.note_done(update.lease);
  state.avoid.insert(engine);
  const unsigned status = response.status();
  if (response.streamed() && (response.closed() || (update.last && response.finished()))) {
    end_stream(state);
  } else if (!update.last) {
    retry_as(update.requeued, update.failure);
  } else if (response.streamed()) {
    retry_as(requeue::failed, "its stream ended before the reply did");
  } else {
    state.refusal = for_client(state, response.take_whole());
    const std::string reason = "it answered with status " + std::to_string(status);
    if (!says_full(status))
      state.suspects.push_back({engine, reason});
    retry({update.lease, reason, engine, false, !says_full(status)}, now);
  }
}

/// Acts on a reply that is no stream, or on an engine's objection to the request.
void relay_policy::conclude_whole(request_state& state, instant now) {
  relay_attempt& attempt = state.current;
  net::outgoing_response whole = attempt.response.take_whole();
  const chat_bridge* bridge = state.submission.bridge.get();
  const bool needs_bridge =
      bridge != nullptr && !attempt.form.bridged && lacks_route(whole, state.submission.path);
  if (needs_bridge && !bridge->refusal()) {
    attempt.form.bridged = true;
    post(state, now);
  } else if (needs_bridge) { // Another engine may have the route, and one that was full may too.
    const address engine = engine_of(state);
    state.avoid.insert(engine);
    state.refusal = attempt.earlier_refusal.value_or(*bridge->refusal());
    retry(attempt_loss::of(attempt.lease, requeue::moved, "it lacks the route", engine), now);
  } else if (attempt.form.bridged && !attempt.form.unlimited &&
             bridge_of(state)->may_fit_without_limit(whole)) {
    attempt.form.unlimited = true;
    post(state, now);
  } else if (whole.status == 400 && attempt.copied_limit && objects_to_both_limits(whole.body)) {
    attempt.form.one_limit = true;
    post(state, now);
  } else if ((whole.status == 400 || whole.status == 422) && attempt.added_usage &&
             attempt.identity.kind == engine_kind::other) {
    attempt.form.uncounted = true;
    post(state, now);
  } else {
    attempts_.note_done(attempt.lease);
    count(state);
    if (whole.status / 100 == 2)
      blame_suspects(state);
    // A quick refusal says nothing of the engine's speed.
    end_attempt(state, whole.status / 100 == 2 ? lease_outcome::success : lease_outcome::cancelled);
    answer(state, for_client(state, std::move(whole)));
  }
}

net::outgoing_response relay_policy::for_client(const request_state& state,
                                                net::outgoing_response whole) {
  chat_bridge* bridge = bridge_of(state);
  return bridge != nullptr ? bridge->whole(whole) : std::move(whole);
}

void relay_policy::retry(const attempt_loss& loss, instant now) {
  request_state& state = requests_.at(by_lease_.at(loss.lease));
  const auto given_up = attempts_.lose(loss, {&state.submission.label, 1}, state.failures);
  drop_standby(state);
  if (state.has_begun) {
    if (loss.culprit.is_set())
      state.avoid.insert(loss.culprit);
    if (leave_stream(state, loss.reason, !given_up)) {
      end_search_at(state, now + successor_timeout);
      begin(state);
    }
  } else if (given_up) {
    fail(state.submission.id, *given_up);
  } else {
    if (state.refusal)
      end_search_at(state, now + refusal_timeout);
    begin(state);
  }
}

void relay_policy::end_attempt(request_state& state, lease_outcome outcome) {
  attempts_.end(
      {state.current.lease, outcome, state.current.response.tokens(state.size.prompt_tokens)});
}

void relay_policy::top_up(request_state& state) {
  relay_attempt& running = state.current;
  const auto taken = static_cast<std::uint32_t>(running.response.bytes_received() >> 10);
  if (engine_of(state).is_set() && !state.reader_behind &&
      running.credit <= taken + credit_window_kib / 2) {
    running.credit = taken + credit_window_kib;
    attempts_.orders_for(engine_of(state)).credits.push_back({running.lease, running.credit});
  }
}

void relay_policy::resume(request_id id, instant now) {
  if (const auto found = requests_.find(id); found != requests_.end()) {
    found->second.reader_behind = false;
    admission_.last_progress(id) = now;
    top_up(found->second);
  }
}

void relay_policy::answer(request_state& state, net::outgoing_response response) {
  state.submission.sink->respond(std::move(response));
  remove(state.submission.id);
}

void relay_policy::fail(request_id id, const request_failure& failure) {
  request_state& state = requests_.at(id);
  const engine_response& response = state.current.response;
  if (response.begun() && response.closed()) {
    state.submission.sink->end_stream();
  } else if (state.refusal) { // An engine's own refusal says more than `failure` can.
    state.submission.sink->respond(std::move(*state.refusal));
  } else {
    // The bridge's last events may need the ids of a stream that an engine began.
    chat_bridge* bridge = state.submission.bridge.get();
    if (state.continuation && bridge != nullptr && bridge->has_begun())
      pass_on_written(state, bridge->error_event(api_error(failure)));
    state.submission.sink->fail(failure);
  }
  remove(id);
}

void relay_policy::remove(request_id id) {
  request_state& state = requests_.at(id);
  // A whole stream is a success even if the client leaves before the engine has closed it.
  const bool is_whole = state.current.response.finished() && !state.current.response.erred();
  end_attempt(state, is_whole ? lease_outcome::success : lease_outcome::cancelled);
  by_lease_.erase(state.current.lease);
  bridged_bytes_ -= state.bridged_bytes;
  admission_.remove(id);
  drop_standby(state);
  end_search_at(state, std::nullopt);
  requests_.erase(id);
}

void relay_policy::time_out(admission::expiry late, instant now) {
  request_state& state = requests_.at(late.id);
  const duration silence = now - state.current.heard;
  // An engine whose worker hangs may still pass its health checks.
  if (engine_of(state).is_set() && !state.reader_behind &&
      silence >= admission_.settings().request_timeout / 2)
    attempts_.lose(
        {state.current.lease, "it sent nothing for " + format_duration(silence), {}, true},
        {&state.submission.label, 1}, state.failures);
  fail(late.id, late.failure);
}

void relay_policy::expire(instant now) {
  while (!searches_due_.empty() && searches_due_.begin()->first <= now) {
    request_state& state = requests_.at(searches_due_.begin()->second);
    if (state.refusal)
      answer(state, std::move(*state.refusal));
    else
      break_off(state);
  }
  request_policy::expire(now);
}

std::optional<instant> relay_policy::next_deadline() const {
  const std::optional<instant> due = admission_.next_deadline();
  if (searches_due_.empty())
    return due;
  return std::min(due.value_or(instant::max()), searches_due_.begin()->first);
}

} // namespace troupe
