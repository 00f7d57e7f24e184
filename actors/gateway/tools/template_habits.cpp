#include "actors/gateway/tools/template_habits.hpp"

#include "base/errors.hpp"

#include <boost/json/parse.hpp>

namespace troupe {
namespace {

namespace json = boost::json;

const json::value& probes() {
  static const json::value parts = json::parse(R"({
    "tools": [{"type": "function", "function": {"name": "probed_tool", "description": "d",
      "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "d"}},
                     "required": ["a"]}}}],
    "question": [{"role": "user", "content": "q"}],
    "system": [{"role": "system", "content": "probed_system"}, {"role": "user", "content": "q"}],
    "call": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function",
        "function": {"name": "probed_tool", "arguments": {"a": "probed_argument"}}}]},
      {"role": "tool", "content": "r", "tool_call_id": "123456789", "name": "probed_tool"}]})");
  return parts;
}

bool shows(std::string_view word, const json::value& messages, const json::value& tools,
           const model_card& card) {
  json::object variables = template_variables(card);
  variables["messages"] = messages;
  variables["tools"] = tools;
  variables["add_generation_prompt"] = true;
  try {
    return card.chat->render(variables, {}).find(word) != std::string::npos;
  } catch (const invalid_input&) {
    return false;
  }
}

bool mentions(const model_card& card, std::string_view text) {
  return card.template_text.find(text) != std::string::npos;
}

} // namespace

json::object template_variables(const model_card& card) {
  json::object variables{{"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [name, token] : card.named_tokens)
    variables[name] = token;
  return variables;
}

bool template_lists_tools(const model_card& card) {
  return shows("probed_tool", probes().at("question"), probes().at("tools"), card);
}

bool template_writes_calls(const model_card& card) {
  return shows("probed_argument", probes().at("call"), probes().at("tools"), card);
}

bool template_takes_system(const model_card& card) {
  return shows("probed_system", probes().at("system"), nullptr, card);
}

call_format native_call_format(const model_card& card) {
  // The template comes first, since a fine-tuned model keeps the tokenizer of its base.
  if (mentions(card, markers::mistral_call))
    return mentions(card, markers::mistral_arguments) ? call_format::mistral_named
                                                      : call_format::mistral_list;
  if (mentions(card, markers::hermes_call))
    return call_format::hermes;
  if (mentions(card, R"("parameters")") || mentions(card, "ipython") ||
      marker_token(markers::llama_call, card))
    return call_format::llama;
  if (marker_token(markers::mistral_call, card))
    return marker_token(markers::mistral_arguments, card) ? call_format::mistral_named
                                                          : call_format::mistral_list;
  return call_format::hermes;
}

bool template_has_think_tags(const model_card& card) {
  return mentions(card, markers::think) || mentions(card, markers::think_end);
}

reasoning reasoning_after(std::string_view prompt, const model_card& card) {
  if (!marker_token(markers::think, card) && !template_has_think_tags(card))
    return reasoning::none;
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  // A template turns thinking off by writing an empty thought.
  return prompt.ends_with(markers::think_end) ? reasoning::none
         : prompt.ends_with(markers::think)   ? reasoning::begun
                                              : reasoning::possible;
}

std::optional<token_id> marker_token(std::string_view marker, const model_card& card) {
  const std::optional<token_id> token = card.tokens.find(marker);
  return token && static_cast<std::uint32_t>(*token) < card.vocabulary ? token : std::nullopt;
}

std::vector<token_id> special_markers(const reply_markup& markup, const model_card& card) {
  std::vector<std::string_view> wanted;
  if (markup.thought != reasoning::none)
    wanted = {markers::think, markers::think_end};
  if (!markup.tools.empty())
    wanted.insert(wanted.end(), {markers::call(markup.format), markers::hermes_call_end,
                                 markers::mistral_id, markers::mistral_arguments});
  std::vector<token_id> special;
  for (const std::string_view marker : wanted)
    if (const auto token = marker_token(marker, card); token && card.tokens.is_special(*token))
      special.push_back(*token);
  return special;
}

} // namespace troupe
