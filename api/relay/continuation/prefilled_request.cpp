#include "api/relay/continuation/prefilled_request.hpp"

#include "api/chat/text_opening.hpp"
#include "api/relay/engine_json.hpp"

#include <algorithm>
#include <array>

namespace troupe {
namespace {

namespace json = boost::json;
using namespace engine_json;

/// vLLM and SGLang give a completion this limit unless the request names one.
constexpr std::int64_t default_completion_tokens = 16;

/// Fields of the three engines that constrain the reply, replace the prompt, or add to the stream.
constexpr std::array unsafe_fields{"grammar",        "json_schema",     "structured_outputs",
                                   "structural_tag", "guided_json",     "guided_regex",
                                   "guided_choice",  "guided_grammar",  "regex",
                                   "ebnf",           "use_beam_search", "suffix",
                                   "input_ids",      "prompt_embeds",   "truncate_prompt_tokens",
                                   "echo",           "prompt_logprobs", "return_token_ids"};

const json::value& field(const json::object& request, std::string_view key) {
  static const json::value absent;
  const json::value* found = request.if_contains(key);
  return found != nullptr ? *found : absent;
}

bool is_set(const json::value& value) {
  return !is_empty(value) && value != false;
}

/// llama-server goes on from an assistant's last message without being asked.
bool has_own_prefill(const json::object& request, engine_kind kind) {
  return member_of(request.at("messages").get_array().back(), "role") == "assistant" &&
         (kind == engine_kind::llama_server || is_set(field(request, "continue_final_message")));
}

void append(json::object& message, std::string_view key, std::string_view more) {
  json::value& text = message[key];
  if (!text.is_string())
    text.emplace_string();
  text.get_string().append(more);
}

} // namespace

bool can_be_prefilled(const json::object& request, bool is_chat) {
  const auto is_among = [](const json::value& value, std::initializer_list<const char*> names) {
    return value.is_null() ||
           std::ranges::any_of(names, [&](const char* name) { return value == name; });
  };
  for (const char* key : {"n", "n_cmpl", "best_of"})
    if (const json::value& count = field(request, key); !count.is_null() && count != 1)
      return false;
  if (std::ranges::any_of(unsafe_fields,
                          [&](const char* key) { return is_set(field(request, key)); }) ||
      !is_among(member_of(field(request, "response_format"), "type"), {"text"}) ||
      !is_among(field(request, "tool_choice"), {"auto", "none"}) ||
      field(request, "include_reasoning") == false)
    return false;
  // A completion's log-probabilities have offsets into its text.
  if (!is_chat)
    return field(request, "prompt").is_string() && !is_set(field(request, "logprobs"));
  const json::array* messages = field(request, "messages").if_array();
  return messages != nullptr && !messages->empty() &&
         (member_of(messages->back(), "role") != "assistant" ||
          member_of(messages->back(), "content").is_string());
}

json::object prefilled(json::object request, bool is_chat, const sent_reply& sent,
                       engine_kind kind) {
  if (!is_chat) {
    append(request, "prompt", sent.text);
    return request;
  }
  // Templates cannot find where a blank message ends.
  const std::string_view text = is_blank(sent.text) ? std::string_view() : sent.text;
  if (text.empty() && is_blank(sent.thought))
    return request;
  json::array& messages = request.at("messages").get_array();
  if (!has_own_prefill(request, kind))
    messages.emplace_back(json::object{{"role", "assistant"}});
  json::object& last = messages.back().get_object();
  append(last, "content", text);
  if (!is_blank(sent.thought))
    for (const char* key : {"reasoning_content", "reasoning"})
      append(last, key, sent.thought);
  request["continue_final_message"] = true;
  request["add_generation_prompt"] = false;
  return request;
}

bool reduce_limits(json::object& request, bool is_chat, std::uint64_t tokens, engine_kind kind) {
  if (!is_chat && kind != engine_kind::llama_server)
    request.emplace("max_tokens", default_completion_tokens);
  bool has_room = true;
  for (const std::string_view key :
       {"max_tokens", "max_completion_tokens", "n_predict", "min_tokens"}) {
    const json::value& given = field(request, key);
    // llama-server takes -1 for no limit.
    if (!given.is_number() || given.to_number<double>() <= 0)
      continue;
    const double left =
        std::clamp(given.to_number<double>() - static_cast<double>(tokens), 0.0, double{INT32_MAX});
    request[key] = static_cast<std::int64_t>(left);
    has_room = has_room && (left >= 1 || key == "min_tokens");
  }
  return has_room;
}

std::vector<std::string> stop_strings_of(const json::object& request) {
  const json::value& given = field(request, "stop");
  std::vector<std::string> stops;
  for (const json::value& stop : given.is_array() ? given.get_array() : json::array(1, given))
    if (stop.is_string())
      stops.emplace_back(stop.get_string());
  return stops;
}

} // namespace troupe
