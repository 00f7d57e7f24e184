#pragma once

#include "model/formats/gguf/gguf_file.hpp"
#include "text/model_card.hpp"

namespace troupe {

/// Adds the file's tokenizer, templates, stop tokens and sampling defaults to a `text` that has the
/// model's sizes, and makes the card.
model_card read_gguf_card(const gguf_metadata& metadata, card_text text);

} // namespace troupe
