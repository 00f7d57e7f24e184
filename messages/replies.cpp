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

} // namespace troupe
