#pragma once

#include "text/model_card.hpp"

namespace troupe {

/// If the card's tokenizer puts a BOS before a text, makes its templates begin every chat with one.
/// llama-server adds that BOS itself, so exporters remove it from the templates of GGUF files.
void begin_chats_with_bos(model_card& card);

} // namespace troupe
