#pragma once

namespace troupe {

class json_fields;
struct card_text;

/// Adds the `eos_token_id` of config.json or generation_config.json to the card's stop tokens.
void add_stop_tokens(const json_fields& file, card_text& card);

/// Gives the card the defaults in generation_config.json. Refuses, by name, a setting that would
/// change which tokens are chosen and is not implemented.
void read_generation_config(const json_fields& file, card_text& card);

} // namespace troupe
