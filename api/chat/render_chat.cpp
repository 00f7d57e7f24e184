#include "api/chat/render_chat.hpp"

#include "api/api_error.hpp"
#include "api/chat/tool_messages.hpp"
#include "text/markup/template_habits.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

namespace json = boost::json;

/// Chooses the template. As in `transformers`, a chat with tools prefers the one named `tool_use`.
chat_form choose_form(const chat_request& chat, const model_card& card) {
  const bool has_tools = !chat.tools.definitions.empty();
  if (has_tools && !card.tool_chat_problem.empty())
    refuse_field("tools",
                 fmt::format("cannot be used with this model ({})", card.tool_chat_problem));
  if (has_tools && card.tool_chat)
    return {card, *card.tool_chat, card.tool_template_text};
  if (!card.chat)
    refuse_field(
        "messages",
        fmt::format("cannot be used with this model ({}); send a prompt to /v1/completions",
                    card.chat_problem));
  return {card, *card.chat, card.template_text};
}

} // namespace

chat_prompt render_chat(chat_request& chat, const served_model& model, overlong texts) {
  if (model.kind != service_kind::generator)
    refuse_field("messages", "cannot be used with this model, which takes texts at /v1/embeddings");
  const model_card& card = *model.card;
  const chat_form form = choose_form(chat, card);
  json::object variables = template_variables(card);
  if (chat.thinking.on)
    for (const char* name : markers::thinking_switches)
      variables[name] = *chat.thinking.on;
  for (const auto& entry : chat.variables)
    variables[entry.key()] = entry.value();
  variables["messages"] = std::move(chat.messages);
  variables["add_generation_prompt"] = chat.add_generation_prompt;
  reply_markup markup{.format = fit_tools_to_template(chat.tools, form, variables),
                      .several_calls = chat.tools.several_calls};
  for (const tool& each : chat.tools.callable) {
    markup.tools.insert(each.name);
    markup.calls_are_checked |= each.strict;
  }
  // Some templates build a special token around a role, which can only be one of a few words.
  for (json::value& message : variables.at("messages").get_array())
    message.at("role") = mark_trusted(message.at("role").get_string());
  const auto [text, trusted] = form.chat.render(variables, std::chrono::system_clock::now());
  expect_thought_after(text, card, markup);
  return {encode_prompt(text, chat.add_special_tokens, model, texts, "messages", trusted),
          std::move(markup)};
}

} // namespace troupe
