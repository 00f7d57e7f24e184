#pragma once

#include "messages/tokens.hpp"
#include "model/chat_template/chat_template.hpp"
#include "model/tokenizer/tokenizer.hpp"

#include <map>
#include <optional>

namespace troupe {

/// What a front door needs of a model: all but its weights.
struct model_card {
  /// Covers the configuration, tokenizer, template and weights. Work never moves between two.
  std::string fingerprint;
  /// The ids that the model takes, which may be more than the tokenizer has.
  std::uint32_t vocabulary = 0;
  tokenizer tokens;
  std::optional<chat_template> chat;
  /// Why there is no `chat`.
  std::string chat_problem;
  /// The template's variables `bos_token`, `eos_token` and the like.
  std::map<std::string, std::string> named_tokens;
  std::vector<token_id> stop_tokens;
  sampling_options sampling_defaults;
};

} // namespace troupe
