#pragma once

#include "base/layer_range.hpp"
#include "base/token.hpp"
#include "messages/inspect.hpp"

#include <compare>
#include <string>

namespace troupe {

TROUPE_INSPECT(layer_range, begin, end)

struct token_value {
  token_id token = 0;
  wire_float value;

  bool operator==(const token_value&) const = default;
};
TROUPE_INSPECT(token_value, token, value)

/// A token, with its log-probability and the likeliest alternatives where those were asked for.
struct scored_token {
  token_id token = 0;
  wire_float log_probability;
  std::vector<token_value> top_logprobs;

  bool operator==(const scored_token&) const = default;
};
TROUPE_INSPECT(scored_token, token, log_probability, top_logprobs)

/// All that decides the next token, apart from the tokens so far.
struct sampling_options {
  std::uint64_t seed = 0;
  /// Tells apart the replies to one prompt.
  std::uint32_t choice = 0;
  wire_float temperature = 1;
  std::uint32_t top_k = 0;
  wire_float top_p = 1;
  wire_float min_p = 0;
  /// The repetition penalty counts the prompt and the reply.
  wire_float repetition_penalty = 1;
  /// The presence and frequency penalties count the reply alone.
  wire_float presence_penalty = 0;
  wire_float frequency_penalty = 0;
  std::vector<token_value> logit_bias;
  bool log_probabilities = false;
  std::uint32_t top_logprobs = 0;
  /// What the reply must look like, as `text/grammar/` writes it; empty for anything.
  std::string grammar;

  [[nodiscard]] bool needs_history() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0 ||
           !grammar.empty();
  }
};
TROUPE_INSPECT(sampling_options, seed, choice, temperature, top_k, top_p, min_p, repetition_penalty,
               presence_penalty, frequency_penalty, logit_bias, log_probabilities, top_logprobs,
               grammar)

/// One reply as work for an instance. A fresh request, a replay and an evicted sequence differ only
/// in how many tokens are known. Positions count from the prompt's first token.
struct sequence {
  /// The prompt, then the reply so far.
  std::vector<token_id> tokens;
  std::uint32_t prompt_tokens = 0;
  /// The next position to report: 1 to score the prompt, else the number of tokens.
  std::uint32_t reported = 0;
  /// The sequence ends once it has reported up to here, or has drawn a stop token.
  std::uint32_t end = 0;
  /// The sequence pauses on reaching this position, until it is given more.
  std::uint32_t credit = 0;
  std::vector<token_id> stop_tokens;
  sampling_options sampling;
  /// Its request's name in the logs.
  std::string label;
  /// A digest of its request's `cache_salt`, or 0. Only sequences with equal salts share pages.
  std::uint64_t cache_salt = 0;
  /// Its request's number at its dispatcher. The sequences of a request have one share between
  /// them.
  std::uint64_t request = 0;
  /// Whether it has had to give up its memory before, which spares it some further evictions.
  bool was_evicted = false;
};
TROUPE_INSPECT(sequence, tokens, prompt_tokens, reported, end, credit, stop_tokens, sampling, label,
               cache_salt, request, was_evicted)

} // namespace troupe
