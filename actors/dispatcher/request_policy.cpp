#include "actors/dispatcher/request_policy.hpp"

#include "api/api_error.hpp"

namespace troupe {
namespace {

request_failure replaced() {
  return {request_failure::kind::unavailable, "The service has just been replaced.",
          std::chrono::seconds(1)};
}

} // namespace

// NOLINTBEGIN(performance-unnecessary-value-param): the overriders keep them.
void request_policy::generate(submit_request submission, instant) {
  submission.sink->fail(replaced());
}

void request_policy::relay(submit_relay submission, instant) {
  submission.client->respond(api_error(replaced()).response());
}

void request_policy::batch(submit_batch submission, instant) {
  submission.sink->fail(replaced());
}
// NOLINTEND(performance-unnecessary-value-param)

} // namespace troupe
