#include "api/chat/render_chat.hpp"

#include "api/api_error.hpp"
#include "api/chat/tool_messages.hpp"
#include "api/openai/thinking_switch.hpp"
#include "api/openai/unsupported_fields.hpp"
#include "text/markup/template_habits.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::size_t max_messages = 10'000;
constexpr std::size_t max_parts = 10'000;
/// Of all the messages of a chat.
constexpr std::size_t max_calls = 10'000;
/// Twice what a token of prose has.
constexpr std::size_t ample_token_bytes = 8;

std::vector<token_id> encode(std::string_view text, bool add_special, const model_card& card,
                             std::uint32_t context, overlong texts, const char* field,
                             std::optional<std::span<const byte_range>> trusted = std::nullopt) {
  const auto too_long = [&] {
    return api_error(400,
                     fmt::format("The prompt has {} bytes, far more than this model's maximum "
                                 "context length of {} tokens can hold.",
                                 text.size(), context),
                     field, "context_length_exceeded");
  };
  // Normalising can shrink a text to a third.
  if (text.size() / 3 > std::size_t{context} * card.tokens.longest_token_bytes())
    throw too_long();
  // A text that is nearly short enough is told its number of tokens.
  const std::size_t enough = context + cut_margin;
  const bool may_cut = texts == overlong::refuse && text.size() > ample_token_bytes * enough;
  std::vector<token_id> tokens =
      may_cut ? encode_beginning(text, add_special, card.tokens, enough, trusted)
              : card.tokens.encode(text, add_special, trusted);
  if (may_cut && tokens.size() > enough)
    throw too_long();
  // Some tokenizers have added tokens for which the model has no weights.
  for (const token_id token : tokens)
    if (static_cast<std::uint32_t>(token) >= card.vocabulary)
      throw api_error(400,
                      fmt::format("The prompt holds the token {}, which the model does not know.",
                                  card.tokens.bytes(token)),
                      field);
  return tokens;
}

written_prompt read_prompt(const json::value& given, const request_fields& body,
                           const model_card& card, std::uint32_t context, overlong texts) {
  if (const json::string* text = given.if_string())
    return {encode(*text, body.flag("add_special_tokens").value_or(true), card, context, texts,
                   "prompt"),
            std::string(*text)};
  if (!given.is_array())
    body.refuse("prompt", "must be a string, a list of token ids, or a list of either");
  written_prompt read;
  for (const json::value& id : given.get_array())
    read.tokens.push_back(read_token_id(id, body, "prompt", card));
  return read;
}

std::string read_content(const request_fields& message, bool required) {
  const json::value* content = message.find("content");
  if (content == nullptr && !required)
    return std::string(message.text("refusal").value_or(""));
  if (content == nullptr || !content->is_array())
    return std::string(message.required_text("content"));
  std::string joined;
  std::size_t index = 0;
  for (const json::value& entry : message.list("content", max_parts)) {
    const request_fields part(entry, fmt::format("{}[{}]", message.path_of("content"), index));
    const std::string_view type = part.required_text("type");
    if (type != "text" && type != "refusal")
      part.refuse("type", fmt::format("is {:.40}, but this model takes only text", type));
    joined.append(index++ == 0 ? "" : "\n").append(part.required_text(type));
  }
  return joined;
}

json::object read_message(const request_fields& message) {
  constexpr std::array<std::string_view, 6> roles{"developer", "system", "user",
                                                  "assistant", "tool",   "function"};
  const std::string_view role = message.required_text("role");
  if (std::ranges::find(roles, role) == roles.end())
    message.refuse("role", "must be developer, system, user, assistant, tool or function");
  refuse_unsupported_message_fields(message);
  json::object plain{{"role", role == "developer" ? "system" : role},
                     {"content", read_content(message, role != "assistant")}};
  for (const char* key : {"name", "tool_call_id", "reasoning_content"})
    if (const auto text = message.text(key))
      plain[key] = *text;
  // These are vLLM's and Ollama's names for the same.
  for (const char* key : {"reasoning", "thinking"})
    if (const json::value* thought = message.find(key); thought != nullptr && thought->is_string())
      plain.emplace("reasoning_content", *thought);
  // Templates take a message that has the key for one with calls.
  if (json::array calls = read_tool_calls(message); !calls.empty()) {
    if (role != "assistant")
      message.refuse("tool_calls", "is only for the role assistant");
    plain["tool_calls"] = std::move(calls);
  }
  return plain;
}

/// As `transformers` does, it prefers the template named `tool_use` for a chat with tools.
chat_form choose_form(const request_fields& body, const offered_tools& offer,
                      const model_card& card) {
  if (!offer.definitions.empty() && !card.tool_chat_problem.empty())
    body.refuse("tools",
                fmt::format("cannot be used with this model ({})", card.tool_chat_problem));
  if (!offer.definitions.empty() && card.tool_chat)
    return {card, *card.tool_chat, card.tool_template_text};
  if (!card.chat)
    body.refuse("messages",
                fmt::format("cannot be used with this model ({}); send a prompt to /v1/completions",
                            card.chat_problem));
  return {card, *card.chat, card.template_text};
}

} // namespace

std::vector<token_id> encode_beginning(std::string_view text, bool add_special,
                                       const tokenizer& tokens, std::size_t enough,
                                       std::optional<std::span<const byte_range>> trusted) {
  for (std::size_t bytes = ample_token_bytes * enough;; bytes *= 4) {
    while (bytes < text.size() && (text[bytes] & 0xC0) == 0x80)
      ++bytes;
    std::vector<token_id> beginning = tokens.encode(text.substr(0, bytes), add_special, trusted);
    if (bytes >= text.size() || beginning.size() > enough)
      return beginning;
  }
}

token_id read_token_id(const json::value& id, const request_fields& body, std::string_view key,
                       const model_card& card) {
  if (!id.is_int64() || id.get_int64() < 0 || id.get_int64() >= card.vocabulary)
    body.refuse(key, fmt::format("holds {:.40}, which is not a token id from 0 to {}",
                                 serialize(id), card.vocabulary - 1));
  return static_cast<token_id>(id.get_int64());
}

std::vector<written_prompt> read_prompts(const request_fields& body, const model_card& card,
                                         std::uint32_t context, overlong texts) {
  const json::value* given = body.find("prompt");
  if (given == nullptr)
    body.refuse("prompt", "is required");
  const json::array* list = given->if_array();
  if (list == nullptr || list->empty() || list->front().is_number())
    return {read_prompt(*given, body, card, context, texts)};
  std::vector<written_prompt> prompts;
  for (const json::value& entry : body.list("prompt", max_choices)) {
    prompts.push_back(read_prompt(entry, body, card, context, texts));
    if (prompts.back().tokens.size() > context)
      break;
  }
  return prompts;
}

written_chat read_chat(const request_fields& body, const offered_tools& offer,
                       const model_card& card, std::uint32_t context, overlong texts) {
  if (card.embedding_width != 0)
    body.refuse("messages", "cannot be used with this model, which takes texts at /v1/embeddings");
  const chat_form form = choose_form(body, offer, card);
  json::array messages;
  std::size_t calls = 0;
  for (const json::value& entry : body.list("messages", max_messages)) {
    const request_fields message(entry, fmt::format("messages[{}]", messages.size()));
    calls += message.list("tool_calls", max_tools).size();
    if (calls > max_calls)
      body.refuse("messages", fmt::format("must hold at most {} tool calls in all", max_calls));
    messages.push_back(read_message(message));
  }
  if (messages.empty())
    body.refuse("messages", "must list at least one message");

  json::object variables = template_variables(card);
  set_thinking_variables(read_thinking_switch(body), variables);
  for (const auto& entry : body.object("chat_template_kwargs").values())
    variables[entry.key()] = entry.value();
  variables["messages"] = std::move(messages);
  variables["add_generation_prompt"] = body.flag("add_generation_prompt").value_or(true);
  reply_markup markup{.format = fit_tools_to_template(offer, form, variables),
                      .several_calls = offer.several_calls};
  for (const tool& each : offer.callable) {
    markup.tools.insert(each.name);
    markup.calls_are_checked |= each.strict;
  }
  // Some templates build a special token around a role, which can only be one of a few words.
  for (json::value& message : variables.at("messages").get_array())
    message.at("role") = mark_trusted(message.at("role").get_string());
  const auto [text, trusted] = form.chat.render(variables, std::chrono::system_clock::now());
  expect_thought_after(text, card, markup);
  // The template writes any BOS itself.
  return {encode(text, body.flag("add_special_tokens").value_or(false), card, context, texts,
                 "messages", trusted),
          std::move(markup)};
}

std::vector<token_id> read_chat(const request_fields& body, const model_card& card,
                                std::uint32_t context) {
  return read_chat(body, read_offered_tools(body), card, context, overlong::count).tokens;
}

} // namespace troupe
