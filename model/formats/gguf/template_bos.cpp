#include "model/formats/gguf/template_bos.hpp"

#include "base/errors.hpp"
#include "text/markup/template_habits.hpp"

#include <boost/json/parse.hpp>

#include <set>

namespace troupe {
namespace {

namespace json = boost::json;

/// Whether each of a few kinds of chat begins with `bos`, for those that the template takes.
std::set<bool> sample_openings(const chat_template& chat, const model_card& card,
                               std::string_view bos) {
  static const json::value samples = json::parse(R"({
    "messages": [[{"role": "user", "content": "q"}],
      [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}],
      [{"role": "assistant", "content": "a"}, {"role": "user", "content": "q"}]],
    "tools": [null, [{"type": "function", "function": {"name": "f", "description": "d",
      "parameters": {"type": "object", "properties": {}, "required": []}}}]]})");
  json::object variables = template_variables(card);
  variables["add_generation_prompt"] = true;
  std::set<bool> openings;
  for (const json::value& messages : samples.at("messages").as_array())
    for (const json::value& tools : samples.at("tools").as_array()) {
      variables["messages"] = messages;
      variables["tools"] = tools;
      try {
        openings.insert(chat.render(variables, {}).text.starts_with(bos));
      } catch (const invalid_input&) { // A chat that is refused needs no BOS.
        continue;
      }
    }
  return openings;
}

/// Joins the two so that `source` writes what it did alone. Leading blanks are stripped only at the
/// start of a line, and the line break after a comment is not written.
std::string after(const char* tags, const std::string& source) {
  return tags + (source.starts_with('{') ? source : "{##}\n" + source);
}

/// Holds the whole text back, to see how it begins.
std::string with_bos_if_missing(std::string source) {
  for (const char line_break : {'\n', '\r'}) // The one that ends a template is not written.
    if (source.ends_with(line_break))
      source.pop_back();
  return after("{% set whole_chat %}", source) +
         "{%+ endset %}{{ '' if whole_chat.startswith(bos_token) else bos_token }}{{ whole_chat }}";
}

void amend(std::optional<chat_template>& chat, std::string& source, std::string& problem,
           const model_card& card, std::string_view bos) {
  if (!chat)
    return;
  const std::set<bool> openings = sample_openings(*chat, card, bos);
  if (openings == std::set{true})
    return;
  const bool may_write_bos =
      openings != std::set{false} &&
      (openings.contains(true) || source.find("bos_token") != std::string::npos ||
       source.find(bos) != std::string::npos);
  source = may_write_bos ? with_bos_if_missing(source) : after("{{ bos_token }}", source);
  try {
    chat.emplace(source);
  } catch (const std::runtime_error& error) {
    problem = std::string("its template begins some chats without the BOS that its file asks for, "
                          "and once that is added, Troupe ") +
              error.what();
  }
}

} // namespace

void begin_chats_with_bos(model_card& card) {
  const auto named = card.named_tokens.find("bos_token");
  const std::vector<token_id> frame = card.tokens.encode("", true);
  if (named == card.named_tokens.end() || frame.size() == card.tokens.closing_tokens().size())
    return;
  const std::string& bos = named->second;
  // A template writes text, so it cannot write a BOS that is not recognised by its spelling.
  if (card.tokens.encode(bos, false) != std::vector{frame.front()})
    return;
  amend(card.chat, card.template_text, card.chat_problem, card, bos);
  amend(card.tool_chat, card.tool_template_text, card.tool_chat_problem, card, bos);
}

} // namespace troupe
