#include "actors/dispatcher/request_policy.hpp"

namespace troupe {
namespace {

void refuse_as_replaced(request_sink& sink) {
  sink.fail({request_failure::kind::unavailable, "The service has just been replaced.",
             std::chrono::seconds(1)});
}

} // namespace

void request_policy::generate(submit_request&& submission, instant) {
  refuse_as_replaced(*submission.sink);
}

void request_policy::relay(submit_relay&& submission, instant) {
  refuse_as_replaced(*submission.sink);
}

void request_policy::batch(submit_batch&& submission, instant) {
  refuse_as_replaced(*submission.sink);
}

bool request_policy::admit(request_id id, request_sink& sink, instant now) {
  const auto refusal = closed_ ? closed_ : admission_.refusal(admission_.settings().max_queue, now);
  if (refusal)
    sink.fail(*refusal);
  else
    admission_.admit(id, admission_.settings().max_latency, now);
  return !refusal;
}

void request_policy::cancel(request_id id) {
  if (admission_.contains(id))
    remove(id);
}

void request_policy::start(const lease_grant& grant, instant now) {
  if (attempts_.accept(grant))
    send(grant, now);
}

void request_policy::retry_all(const std::vector<attempt_loss>& losses, instant now) {
  for (const attempt_loss& loss : losses)
    if (attempts_.contains(loss.lease)) // An earlier loss may have ended its request.
      retry(loss, now);
}

void request_policy::close(const request_failure& failure) {
  closed_ = failure;
  while (!admission_.empty())
    fail(admission_.any(), failure);
}

void request_policy::expire(instant now) {
  while (auto late = admission_.next_expired(now))
    time_out(std::move(*late), now);
}

} // namespace troupe
