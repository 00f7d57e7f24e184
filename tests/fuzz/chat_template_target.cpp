// The input is the variables and the template's source.

#include "base/errors.hpp"
#include "base/files.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/scratch_folder.hpp"
#include "text/chat_template/chat_template.hpp"

#include <boost/json/parse.hpp>

#include <optional>

namespace troupe::fuzz {
namespace {

namespace json = boost::json;

std::vector<std::string> seeds() {
  const auto folder = test::data_folder() / "chat_templates";
  std::vector<std::string> inputs;
  const json::value snippets = read_json_file(folder / "snippets.json");
  for (const json::value& snippet : snippets.at("cases").as_array())
    if (snippet.as_object().contains("text"))
      inputs.push_back(join_input(snippets.at("variables"), snippet.at("template").as_string()));
  const json::value chats = read_json_file(folder / "chats.json");
  for (const char* name : {"alternating.jinja", "dated.jinja", "thinking.jinja"})
    for (const json::value& chat : chats.at("chats").as_array())
      inputs.push_back(join_input(chat, read_file(folder / name)));
  return inputs;
}

bool run(std::string_view input) {
  const auto [variables_text, source] = split_input(input);
  std::optional<chat_template> parsed;
  try {
    parsed.emplace(source);
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    return false;
  }
  json::error_code malformed;
  const json::value variables = json::parse(variables_text, malformed);
  if (!variables.is_object())
    return false;
  try {
    expect(is_utf8(parsed->render(variables.get_object(), {}).text), "a prompt is valid UTF-8");
  } catch (const invalid_input& error) {
    expect(is_utf8(error.what()), "a message for the client is valid UTF-8");
  }
  return true;
}

} // namespace

const target chat_template_target{seeds, run};

} // namespace troupe::fuzz
