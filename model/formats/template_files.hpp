#pragma once

namespace troupe {

class json_fields;
class model_source;
struct card_text;

/// Gives the card the chat templates named `default` and `tool_use`, from where `transformers`
/// takes them: .jinja files, or else tokenizer_config.json.
void read_templates(model_source& source, const json_fields& tokenizer_config, card_text& card);

} // namespace troupe
