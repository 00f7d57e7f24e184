#include "api/relay/engine_usage.hpp"

#include "api/relay/engine_json.hpp"
#include "api/relay/relayed_json.hpp"

#include <algorithm>

namespace troupe {
namespace {

namespace json = boost::json;
using engine_json::count_of;

/// The events of /v1/responses and /v1/messages may wrap the reply.
const json::value* find_usage(const json::value& reply) {
  for (const json::value* holder :
       {&reply, &member_of(reply, "response"), &member_of(reply, "message")})
    if (const json::value& usage = member_of(*holder, "usage"); usage.is_object())
      return &usage;
  return nullptr;
}

/// Anthropic's `input_tokens` leave out the cached ones. SGLang has `reasoning_tokens` at the top,
/// and a reranker may give only a total.
token_usage read_usage(const json::value& usage) {
  const auto detail = [&](const char* group, const char* key) {
    return count_of(member_of(usage, group), key);
  };
  const std::uint64_t read = count_of(usage, "cache_read_input_tokens");
  token_usage counts{.prompt = std::max(count_of(usage, "prompt_tokens"),
                                        count_of(usage, "input_tokens") + read +
                                            count_of(usage, "cache_creation_input_tokens")),
                     .completion = std::max(count_of(usage, "completion_tokens"),
                                            count_of(usage, "output_tokens")),
                     .cached = std::max({read, detail("prompt_tokens_details", "cached_tokens"),
                                         detail("input_tokens_details", "cached_tokens")}),
                     .thought = std::max({count_of(usage, "reasoning_tokens"),
                                          detail("completion_tokens_details", "reasoning_tokens"),
                                          detail("output_tokens_details", "reasoning_tokens")})};
  if (counts.prompt == 0)
    counts.prompt =
        std::max(count_of(usage, "total_tokens"), counts.completion) - counts.completion;
  return counts;
}

} // namespace

std::optional<token_usage> usage_in(const json::value& reply) {
  const json::value* usage = find_usage(reply);
  // llama-server ends every stream with its `timings`, whether or not usage was asked for.
  const json::value& timings = member_of(reply, "timings");
  if (usage == nullptr && !timings.is_object())
    return std::nullopt;
  const std::uint64_t cached = count_of(timings, "cache_n");
  token_usage counts = usage != nullptr ? read_usage(*usage)
                                        : token_usage{count_of(timings, "prompt_n") + cached,
                                                      count_of(timings, "predicted_n")};
  counts.cached = std::min(std::max(counts.cached, cached), counts.prompt);
  counts.thought = std::min(counts.thought, counts.completion);
  return counts;
}

std::optional<token_usage> usage_in_text(std::string_view reply) {
  json::object counts;
  for (const char* key : {"usage", "timings"})
    counts[key] = engine_json::parsed(member_text(reply, key));
  return usage_in(json::value(std::move(counts)));
}

void raise_usage(token_usage& known, const token_usage& given) {
  for (const auto count : {&token_usage::prompt, &token_usage::completion, &token_usage::cached,
                           &token_usage::thought})
    known.*count = std::max(known.*count, given.*count);
}

} // namespace troupe
