#include "text/model_card.hpp"

namespace troupe {
namespace {

std::optional<chat_template> parse_template(const std::string& text, std::string& problem) {
  if (text.empty())
    return std::nullopt;
  try {
    return chat_template(text);
  } catch (const std::runtime_error& error) {
    problem = error.what();
    return std::nullopt;
  }
}

} // namespace

model_card::model_card(card_text text) : card_text(std::move(text)), tokens(tokenizer_json) {
  if (template_text.empty())
    chat_problem =
        "it has no chat template; to add one, put chat_template.jinja beside its "
        "safetensors, or copy its GGUF file with `gguf-new-metadata --chat-template-file "
        "chat_template.jinja OLD.gguf NEW.gguf`, from Python's gguf package";
  chat = parse_template(template_text, chat_problem);
  tool_chat = parse_template(tool_template_text, tool_chat_problem);
}

} // namespace troupe
