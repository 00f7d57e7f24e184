#include "api/relay/continuation/prefill_check.hpp"

#include "api/relay/engine_json.hpp"

#include <boost/json/serialize.hpp>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr std::string_view blanks = " \t\r\n";
/// The most that a template may put before a thought or a text, such as the tags of an empty
/// thought.
constexpr std::size_t max_markup_bytes = 200;

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view trim(std::string_view text) {
  return trim_end(text.substr(std::min(text.find_first_not_of(blanks), text.size())));
}

/// Removes `words` and the markup before them from the start of `rest`, if they are there.
bool skip_past(std::string_view& rest, std::string_view words) {
  const std::size_t at = rest.substr(0, max_markup_bytes + words.size()).find(words);
  if (at == std::string_view::npos)
    return false;
  // An engine that parses no thoughts sends their tags as text, and its template may add its own.
  const std::string_view markup = trim(rest.substr(0, at));
  const std::string_view tag = markup.substr(0, markup.find('>') + 1);
  rest.remove_prefix(at + words.size());
  return tag.empty() || !words.starts_with(tag);
}

} // namespace

prefill_check::prefill_check(engine_kind kind, bool is_chat, json::object original,
                             json::object prefilled)
    : kind_(kind), is_chat_(is_chat),
      prompts_{prompt{std::move(original)}, prompt{std::move(prefilled)}} {
  for (prompt& each : prompts_) {
    each.request.erase("stream");
    each.request.erase("stream_options");
    // Only its /tokenize knows this field, which there asks for another way of rendering.
    if (kind == engine_kind::sglang)
      each.request.erase("add_generation_prompt");
    if (!is_chat)
      each.text = each.request.at("prompt").as_string();
  }
}

/// llama-server renders a chat as text, and the others as tokens.
bool prefill_check::wants_text(const prompt& unknown) const {
  return !unknown.text && (unknown.tokens || kind_ == engine_kind::llama_server);
}

std::optional<upstream_query> prefill_check::question() const {
  if (known_ == prompts_.size())
    return std::nullopt;
  const prompt& unknown = prompts_[known_];
  const bool is_llama = kind_ == engine_kind::llama_server;
  if (is_chat_ && !unknown.text && !unknown.tokens)
    return upstream_query{is_llama ? "/apply-template" : "/tokenize", serialize(unknown.request)};
  json::object asked{{"model", ""}}; // The engine's own name for it is filled in on the way.
  if (wants_text(unknown)) {
    asked["tokens"] = *unknown.tokens;
    asked["skip_special_tokens"] = false; // Else SGLang hides the end of a turn.
    return upstream_query{"/detokenize", serialize(asked)};
  }
  asked[is_llama ? "content" : "prompt"] = *unknown.text;
  return upstream_query{"/tokenize", serialize(asked)};
}

bool prefill_check::take_answer(std::string_view body) {
  prompt& unknown = prompts_.at(known_);
  const json::value answer = engine_json::parsed(body);
  if (wants_text(unknown)) {
    const json::value& text = member_of(answer, kind_ == engine_kind::sglang ? "text" : "prompt");
    if (!text.is_string())
      return false;
    unknown.text = text.get_string();
  } else {
    const json::value& tokens = member_of(answer, "tokens");
    if (!tokens.is_array())
      return false;
    unknown.tokens = tokens.get_array();
  }
  known_ += unknown.text && unknown.tokens ? 1 : 0;
  return true;
}

std::optional<prefill_size> prefill_check::verdict(const sent_reply& sent) const {
  const auto& [original, prefilled] = prompts_;
  prefill_size size{original.tokens->size()};
  size.sent_tokens = std::max(prefilled.tokens->size(), size.prompt_tokens) - size.prompt_tokens;
  if (!is_chat_)
    return size;
  std::string_view rest = *prefilled.text;
  if (!rest.starts_with(trim_end(*original.text)))
    return std::nullopt;
  rest.remove_prefix(trim_end(*original.text).size());
  // If the prompt opens a thought and the engine parses none, the text is that thought. A template
  // that closes it first would make an answer of it.
  if (trim(sent.thought).empty() && trim(rest).starts_with("</") &&
      !trim(sent.text).starts_with("</"))
    return std::nullopt;
  const std::string_view text = trim(sent.text);
  if (!skip_past(rest, trim(sent.thought)) || !skip_past(rest, text) || !trim(rest).empty())
    return std::nullopt;
  const std::string_view ending = std::string_view(sent.text).substr(trim_end(sent.text).size());
  if (text.empty())
    size.trimmed = ending;
  else if (ending.starts_with(rest))
    size.trimmed = ending.substr(rest.size());
  else
    return std::nullopt;
  return size;
}

} // namespace troupe
