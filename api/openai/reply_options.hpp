#pragma once

#include "api/parse_body.hpp"
#include "messages/replies.hpp"

namespace troupe {

struct model_card;

enum class endpoint : bool { completions, chat };

struct echoed_prompt {
  std::string text;
  /// It has no score, since nothing comes before it.
  token_id first_token = 0;
  /// What the tokens spell before `text` begins, such as a BOS and a space.
  std::ptrdiff_t hidden_characters = 0;
};

/// How the client wants its reply written.
struct reply_format {
  endpoint route = endpoint::completions;
  std::string model;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool log_probabilities = false;
  bool names_nodes = false;
  std::uint32_t prompts = 1;
  std::uint32_t choices_per_prompt = 1;
  /// One for each prompt, or none without `echo`.
  std::vector<echoed_prompt> echoes;
  bool may_think = false;
  bool may_call = false;
  bool shows_reasoning = true;
};

struct completion_request {
  generation_request generation;
  reply_format format;
};

/// Reads the body of either completions route. `seed` is for a request that names none. Throws
/// `invalid_input` or `api_error`.
completion_request read_completion_request(const request_fields& body, endpoint route,
                                           const model_card& card, std::uint32_t context,
                                           std::uint64_t seed);

} // namespace troupe
