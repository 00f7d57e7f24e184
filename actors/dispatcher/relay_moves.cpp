// How a relayed request leaves an engine that is at work on it: one that has stalled, or has broken
// its reply off.

#include "actors/dispatcher/relay_policy.hpp"
#include "base/log.hpp"

#include <utility>

namespace troupe {

/// The engine keeps the request meanwhile. It may be the only one, or too busy to list its models.
void relay_policy::seek_standby(request_state& state) {
  if (state.standby != 0 || state.reader_behind || state.failures >= max_retries ||
      (state.has_begun && !(state.continuation && state.continuation->is_safe())))
    return;
  state.avoid.insert(engine_of(state));
  state.standby = seek_engine(state, true);
}

void relay_policy::drop_standby(request_state& state) {
  if (const lease_id lease = std::exchange(state.standby, 0)) {
    attempts_.end({lease});
    by_lease_.erase(lease);
  }
}

/// Returns false if the request has ended instead.
bool relay_policy::move_to_standby(request_state& state) {
  const std::string reason = "it went silent and failed its health check";
  attempts_.lose({state.current.lease, reason, {}, true, true}, {&state.submission.label, 1},
                 state.failures);
  if (state.has_begun && !leave_stream(state, reason, true))
    return false;
  by_lease_.erase(state.current.lease);
  state.current = {std::exchange(state.standby, 0), engine_response(service_)};
  return true;
}

/// Returns false if no engine can go on with the stream, which has then been ended.
bool relay_policy::leave_stream(request_state& state, const std::string& reason, bool may_retry) {
  if (state.break_reason.empty())
    state.break_reason = reason;
  if (may_retry && state.continuation && state.continuation->leave_engine())
    return true;
  break_off(state);
  return false;
}

void relay_policy::ask_successor(request_state& state, instant now) {
  reply_continuation& continuation = *state.continuation;
  std::optional<upstream_query> request = continuation.question();
  state.current.is_checking = request.has_value();
  if (!request)
    request = continuation.rest();
  if (request) {
    post(state, std::move(*request), now);
    return;
  }
  pass_on(state, continuation.end_at_limit());
  count(state);
  end_stream(state);
}

void relay_policy::advance_check(request_state& state, const relay_update& update, instant now) {
  engine_response& response = state.current.response;
  const bool is_answer = response.take(update).empty() && !response.too_long();
  if (!update.last && update.requeued != requeue::no)
    retry(attempt_loss::of(update.lease, update.requeued, update.failure, engine_of(state)), now);
  else if (is_answer && !update.last)
    top_up(state);
  else if (is_answer && response.status() == 200 &&
           state.continuation->take_answer(response.take_whole().body))
    ask_successor(state, now);
  else
    pass_over(state, "it cannot go on from a prefilled reply", now);
}

/// Leaves an engine that cannot go on with this reply, which need not be its fault.
void relay_policy::pass_over(request_state& state, std::string reason, instant now) {
  log_request(spdlog::level::warn, state.submission.label, "{}: an engine was passed over: {}",
              service_, reason);
  state.avoid.insert(engine_of(state));
  state.current.response = engine_response(service_); // If it has ended, the client's has not.
  retry({.lease = state.current.lease,
         .reason = std::move(reason),
         .costs_retry = !state.current.is_checking},
        now);
}

void relay_policy::break_off(request_state& state) {
  std::string message = "The upstream engine's reply broke off: " + state.break_reason + ".";
  if (state.continuation && !state.continuation->engine_error().empty())
    message += " " + state.continuation->engine_error();
  fail(state.submission.id, {request_failure::kind::unavailable, std::move(message)});
}

} // namespace troupe
