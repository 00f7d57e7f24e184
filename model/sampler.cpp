#include "model/sampler.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <ranges>

namespace troupe {
namespace {

/// SplitMix64's step: each bit of the input reaches every bit of the output.
std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

} // namespace

float uniform_at(std::uint64_t seed, std::uint32_t choice, std::uint32_t position) {
  const std::uint64_t bits = scramble(scramble(seed) ^ (std::uint64_t{choice} << 32 | position));
  return static_cast<float>(bits >> 40) * 0x1p-24F;
}

std::shared_ptr<const token_mask> allowed_tokens(grammar_masks& masks, const step_entry& entry) {
  const std::size_t prompt = std::min<std::size_t>(entry.prompt_tokens, history_of(entry).size());
  try {
    return masks.allowed({entry.sampling, &entry.sampling->grammar},
                         history_of(entry).subspan(prompt));
  } catch (const std::runtime_error& error) {
    spdlog::warn("a reply cannot go on in its format: {}", error.what());
    return nullptr;
  }
}

std::vector<gpu::logit_adjustment> logit_adjuster::adjustments(const sampling_options& options,
                                                               std::span<const token_id> history,
                                                               std::size_t prompt_tokens) {
  std::vector<gpu::logit_adjustment> list;
  // Returns the token's adjustment, which starts as `initial` if it is the first.
  const auto adjustment = [&](const gpu::logit_adjustment& initial) -> gpu::logit_adjustment& {
    std::int32_t& index = indices_[initial.token];
    if (index == untouched) {
      index = static_cast<std::int32_t>(list.size());
      list.push_back(initial);
    }
    return list[index];
  };
  const std::size_t prompt = std::min(prompt_tokens, history.size());
  if (options.repetition_penalty != 1 || options.presence_penalty != 0 ||
      options.frequency_penalty != 0)
    for (const token_id token : history.subspan(prompt))
      adjustment({token, options.repetition_penalty, -options.presence_penalty}).offset -=
          options.frequency_penalty;
  if (options.repetition_penalty != 1)
    for (const token_id token : history.first(prompt))
      adjustment({token, options.repetition_penalty, 0});
  for (const auto& [token, bias] : options.logit_bias)
    adjustment({token, 1, 0}).offset += bias;

  for (const gpu::logit_adjustment& made : list)
    indices_[made.token] = untouched;
  return list;
}

scored_token score_token(std::span<const float> logits, token_id token, std::size_t top_logprobs) {
  const float highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits)
    total += std::exp(logit - highest);
  const double log_total = highest + std::log(total);
  const auto logprob_of = [&](token_id id) { return static_cast<float>(logits[id] - log_total); };

  std::vector<token_id> best(std::min(top_logprobs, logits.size()));
  std::ranges::partial_sort_copy(
      std::views::iota(token_id{0}, static_cast<token_id>(logits.size())), best,
      [logits](token_id left, token_id right) {
        return logits[left] != logits[right] ? logits[left] > logits[right] : left < right;
      });
  scored_token scored{token, logprob_of(token)};
  for (const token_id candidate : best)
    scored.top_logprobs.push_back({candidate, logprob_of(candidate)});
  return scored;
}

} // namespace troupe
