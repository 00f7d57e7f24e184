#pragma once

#include "api/chat/reply_writer.hpp"
#include "api/openai/reply_options.hpp"

namespace troupe {

struct echoed_prompt {
  std::string text;
  /// The first token has no score, since nothing comes before it.
  token_id first_token = 0;
  /// What the tokens spell before `text` begins, such as a BOS and a space.
  std::ptrdiff_t hidden_characters = 0;
};

/// How the client wants its reply written.
struct completion_format {
  endpoint route = endpoint::completions;
  std::string model;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool names_nodes = false;
  bool shows_reasoning = true;
  /// The prompts, if `echo` asks for them.
  std::vector<echoed_prompt> echoes;
};

/// Writes the reply to `request` as OpenAI would. `serial` makes its ids.
std::unique_ptr<reply_writer> make_completion_writer(completion_format format,
                                                     const generation_request& request,
                                                     std::shared_ptr<const model_card> card,
                                                     std::uint64_t serial);

} // namespace troupe
