#include "model/model_card.hpp"

namespace troupe {

model_card::model_card(card_text text) : card_text(std::move(text)), tokens(tokenizer_json) {
  if (template_text.empty()) {
    chat_problem = "it has no chat template";
    return;
  }
  try {
    chat.emplace(template_text);
  } catch (const std::runtime_error& error) {
    chat_problem = error.what();
  }
}

} // namespace troupe
