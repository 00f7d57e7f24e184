#include "api/openai/log_probability_format.hpp"

#include "base/utf8.hpp"
#include "text/tokenizer/tokenizer.hpp"

#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe {
namespace {

namespace json = boost::json;

/// JSON has no infinity; OpenAI writes this for an impossible token.
double as_number(float log_probability) {
  return log_probability > -9999 ? log_probability : -9999;
}

/// A token that is only part of a character is spelled as OpenAI spells it: bytes:\xf0\x9f.
std::string spelling(std::string_view bytes) {
  if (to_valid_utf8(bytes) == bytes)
    return std::string(bytes);
  std::string escaped = "bytes:";
  for (const unsigned char byte : bytes)
    escaped += fmt::format("\\x{:02x}", byte);
  return escaped;
}

json::object chat_entry(token_id token, float log_probability, const tokenizer& tokens) {
  json::array bytes;
  for (const unsigned char byte : tokens.bytes(token))
    bytes.emplace_back(int{byte});
  return {{"token", spelling(tokens.bytes(token))},
          {"logprob", as_number(log_probability)},
          {"bytes", std::move(bytes)}};
}

} // namespace

json::object chat_log_probabilities(std::span<const scored_token> scored, const tokenizer& tokens) {
  json::array content;
  for (const scored_token& each : scored) {
    json::array top_logprobs;
    for (const auto& [token, value] : each.top_logprobs)
      top_logprobs.push_back(chat_entry(token, value, tokens));
    json::object entry = chat_entry(each.token, each.log_probability, tokens);
    entry["top_logprobs"] = std::move(top_logprobs);
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

std::ptrdiff_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

json::object completion_log_probabilities(std::optional<token_id> unscored,
                                          std::span<const scored_token> prompt,
                                          std::span<const scored_token> reply,
                                          const tokenizer& tokens, std::ptrdiff_t& offset) {
  json::array spellings;
  json::array values;
  json::array tops;
  json::array offsets;
  const auto add = [&](token_id token, json::value value, json::value top, bool shown) {
    spellings.emplace_back(spelling(tokens.bytes(token)));
    values.push_back(std::move(value));
    tops.push_back(std::move(top));
    offsets.emplace_back(std::max<std::ptrdiff_t>(offset, 0));
    offset += shown ? count_characters(tokens.bytes(token)) : 0;
  };
  const auto add_scored = [&](const scored_token& each, bool shown) {
    json::object top;
    for (const auto& [token, value] : each.top_logprobs)
      top.emplace(spelling(tokens.bytes(token)), as_number(value));
    top.emplace(spelling(tokens.bytes(each.token)), as_number(each.log_probability));
    add(each.token, as_number(each.log_probability), std::move(top), shown);
  };
  if (unscored)
    add(*unscored, nullptr, nullptr, true);
  for (const scored_token& each : prompt)
    add_scored(each, true);
  for (const scored_token& each : reply)
    add_scored(each, !tokens.is_special(each.token));
  return {{"tokens", std::move(spellings)},
          {"token_logprobs", std::move(values)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

} // namespace troupe
