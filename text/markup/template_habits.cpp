#include "text/markup/template_habits.hpp"

#include "base/errors.hpp"

#include <boost/json/parse.hpp>

#include <algorithm>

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
    "result": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"},
      {"role": "tool", "content": "probed_result", "tool_call_id": "123456789"}],
    "call": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function",
        "function": {"name": "probed_tool", "arguments": {"a": "probed_argument"}}}]},
      {"role": "tool", "content": "r", "tool_call_id": "123456789", "name": "probed_tool"}]})");
  return parts;
}

/// Renders a tiny chat. The result is empty if the template refuses it.
std::string render_probe(const chat_template& chat, json::object variables,
                         const json::value& messages) {
  variables["messages"] = messages;
  variables["add_generation_prompt"] = true;
  try {
    return chat.render(variables, {}).text;
  } catch (const invalid_input&) {
    return {};
  }
}

bool shows(std::string_view word, const json::value& messages, const json::value& tools,
           const chat_form& form) {
  json::object variables = template_variables(form.card);
  variables["tools"] = tools;
  return render_probe(form.chat, std::move(variables), messages).find(word) != std::string::npos;
}

bool mentions(std::string_view source, std::string_view text) {
  return source.find(text) != std::string_view::npos;
}

std::vector<std::string_view> markers_of(const reply_markup& markup) {
  std::vector<std::string_view> used;
  if (markup.thought != reasoning::none)
    used = {markup.think.open, markup.think.close};
  if (!markup.tools.empty())
    used.insert(used.end(), {markers::call(markup.format), markers::hermes_call_end,
                             markers::mistral_id, markers::mistral_arguments});
  return used;
}

} // namespace

json::object template_variables(const model_card& card) {
  json::object variables{{"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [name, token] : card.named_tokens)
    variables[name] = mark_trusted(token);
  return variables;
}

bool template_lists_tools(const chat_form& form) {
  return shows("probed_tool", probes().at("question"), probes().at("tools"), form);
}

bool template_writes_calls(const chat_form& form) {
  return shows("probed_argument", probes().at("call"), probes().at("tools"), form);
}

bool template_writes_results(const chat_form& form) {
  return shows("probed_result", probes().at("result"), probes().at("tools"), form);
}

bool template_takes_system(const chat_form& form) {
  return shows("probed_system", probes().at("system"), nullptr, form);
}

call_format native_call_format(const chat_form& form) {
  // The template comes first, since a fine-tuned model keeps the tokenizer of its base.
  if (mentions(form.source, markers::mistral_call))
    return mentions(form.source, markers::mistral_arguments) ? call_format::mistral_named
                                                             : call_format::mistral_list;
  if (mentions(form.source, markers::hermes_call))
    return call_format::hermes;
  if (mentions(form.source, R"("parameters")") || mentions(form.source, "ipython") ||
      marker_token(markers::llama_call, form.card))
    return call_format::llama;
  if (marker_token(markers::mistral_call, form.card))
    return marker_token(markers::mistral_arguments, form.card) ? call_format::mistral_named
                                                               : call_format::mistral_list;
  return call_format::hermes;
}

bool template_has_think_tags(const think_tags& tags, const model_card& card) {
  const auto has_tags = [&](std::string_view source) {
    return mentions(source, tags.open) || mentions(source, tags.close);
  };
  return has_tags(card.template_text) || has_tags(card.tool_template_text);
}

bool template_has_thinking_switch(const model_card& card) {
  const auto prompt_with = [&card](bool on) {
    json::object variables = template_variables(card);
    for (const char* name : markers::thinking_switches)
      variables[name] = on;
    return card.chat ? render_probe(*card.chat, std::move(variables), probes().at("question")) : "";
  };
  return prompt_with(true) != prompt_with(false);
}

void expect_thought_after(std::string_view prompt, const model_card& card, reply_markup& markup) {
  // The template comes first, since a fine-tuned model keeps the tokenizer of its base.
  const auto* tags = std::ranges::find_if(markers::thoughts, [&](const think_tags& each) {
    return template_has_think_tags(each, card);
  });
  if (tags == markers::thoughts.end())
    tags = std::ranges::find_if(markers::thoughts, [&](const think_tags& each) {
      return marker_token(each.open, card).has_value();
    });
  if (tags == markers::thoughts.end())
    return;
  markup.think = *tags;
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  // A template turns thinking off by writing an empty thought.
  markup.thought = prompt.ends_with(tags->close)  ? reasoning::none
                   : prompt.ends_with(tags->open) ? reasoning::begun
                                                  : reasoning::possible;
}

std::optional<token_id> marker_token(std::string_view marker, const model_card& card) {
  const std::optional<token_id> token = card.tokens.find(marker);
  return token && static_cast<std::uint32_t>(*token) < card.vocabulary ? token : std::nullopt;
}

std::vector<token_id> special_markers(const reply_markup& markup, const model_card& card) {
  std::vector<token_id> special;
  for (const std::string_view marker : markers_of(markup))
    if (const auto token = marker_token(marker, card); token && card.tokens.is_special(*token))
      special.push_back(*token);
  return special;
}

bool holds_markup(std::string_view text, const reply_markup& markup, const model_card& card) {
  return std::ranges::any_of(
             markers_of(markup),
             [text](std::string_view marker) { return text.find(marker) != text.npos; }) ||
         card.tokens.spells_special_token(text);
}

} // namespace troupe
