#pragma once

#include "gpu/operations.hpp"
#include "messages/steps.hpp"
#include "text/grammar/grammar_masks.hpp"

namespace troupe {

/// A number in [0, 1) that depends on these three alone, so that a replay draws the same token.
float uniform_at(std::uint64_t seed, std::uint32_t choice, std::uint32_t position);

/// An entry's prompt and reply so far; nothing if its sampling needs none.
inline std::span<const token_id> history_of(const step_entry& entry) {
  return entry.history ? *entry.history : std::span<const token_id>();
}

/// The tokens that an entry with a grammar may draw. Null if its reply cannot go on: the engine
/// then returns no drawn token, which fails that reply alone.
std::shared_ptr<const token_mask> allowed_tokens(grammar_masks& masks, const step_entry& entry);

/// Turns penalties and biases into one adjustment for each token that they touch.
class logit_adjuster {
public:
  explicit logit_adjuster(std::size_t vocabulary) : indices_(vocabulary, untouched) {}

  /// `history` is the prompt, then the reply so far.
  std::vector<gpu::logit_adjustment> adjustments(const sampling_options& options,
                                                 std::span<const token_id> history,
                                                 std::size_t prompt_tokens);

private:
  static constexpr std::int32_t untouched = -1;
  /// Each token's index in the list being built; all `untouched` between calls.
  std::vector<std::int32_t> indices_;
};

/// Gives `token`, and the `top_logprobs` best tokens with the best first, their log probabilities
/// in the model's own distribution, before any sampling option.
scored_token score_token(std::span<const float> logits, token_id token, std::size_t top_logprobs);

} // namespace troupe
