#include "messages/replies.hpp"

namespace troupe {

std::uint64_t copied_bytes(const generation_request& request) {
  const std::uint64_t options =
      request.sampling.grammar.size() + std::span(request.sampling.logit_bias).size_bytes();
  std::uint64_t bytes = 0;
  for (const prompt& each : request.prompts)
    bytes +=
        std::span(each.tokens).size_bytes() * (request.choices - 1) + options * request.choices;
  return bytes;
}

request_outcome request_failure::outcome() const {
  using enum request_outcome;
  constexpr std::array by_cause{queue_full, too_late, unavailable, failed, invalid, invalid};
  return by_cause.at(static_cast<std::size_t>(cause));
}

request_failure dropped_request() {
  return {request_failure::kind::unavailable,
          "The server dropped the request: it is stopping or restarting.", std::chrono::seconds(1)};
}

} // namespace troupe
