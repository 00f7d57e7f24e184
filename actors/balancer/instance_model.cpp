#include "actors/balancer/instance_model.hpp"

#include "messages/kv_room.hpp"
#include "messages/prefixes.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {

void measured_pace::add(double seconds_per_unit) {
  constexpr double newest_weight = 0.1;
  sum_ += newest_weight * (seconds_per_unit - sum_);
  weight_ += newest_weight * (1 - weight_);
}

std::optional<double> measured_pace::seconds_per_unit() const {
  return weight_ > 0 ? std::optional(sum_ / weight_) : std::nullopt;
}

void prefix_memory::make_room(std::uint64_t cache_tokens) {
  constexpr std::uint64_t most_blocks = 1 << 16;
  if (2 * newer_.size() > std::min(cache_tokens / prefix_block_tokens, most_blocks))
    older_ = std::exchange(newer_, {});
}

void prefix_memory::add(std::span<const std::uint64_t> hashes, layer_range layers,
                        std::uint64_t cache_tokens) {
  make_room(cache_tokens);
  for (const std::uint64_t hash : hashes)
    newer_[hash] = layers;
}

void prefix_memory::add_announced(const instance_record& record) {
  make_room(record.generator().kv_total_tokens);
  for (const std::uint64_t hash : record.load.recent_prefixes) {
    const auto known = older_.find(hash);
    newer_.try_emplace(hash, known != older_.end() ? known->second : record.layers);
  }
}

cached_prefix prefix_memory::longest(std::span<const std::uint64_t> hashes) const {
  for (std::size_t blocks = hashes.size(); blocks > 0; --blocks)
    for (const auto* half : {&newer_, &older_})
      if (const auto known = half->find(hashes[blocks - 1]); known != half->end())
        return {static_cast<std::uint32_t>(blocks * prefix_block_tokens), known->second};
  return {};
}

std::uint32_t prefix_memory::cached_tokens(std::span<const std::uint64_t> hashes,
                                           layer_range layers) const {
  const cached_prefix found = longest(hashes);
  return found.layers == layers ? found.tokens : 0;
}

step_cost settled_cost(const instance_load& load, const step_cost& fastest) {
  const auto settle = [](double own, double best) {
    return own <= best * speed_noise ? best : own;
  };
  return {settle(load.step_seconds, fastest.step_seconds),
          settle(load.token_seconds, fastest.token_seconds), load.cost().experts};
}

finish_time predict_finish(const instance_record& record, const step_cost& cost,
                           const backlog& ahead, const lease_request& request,
                           std::uint32_t cached) {
  const double token_seconds = cost.prompt_token_seconds();
  const double others = ahead.sequences;
  // Sequences that run at once: the batch limit, or as many more of this size as the free pages
  // hold.
  const auto free_tokens =
      static_cast<double>(record.generator().kv_total_tokens -
                          std::min(record.load.kv_used_tokens, record.generator().kv_total_tokens));
  const double fitting =
      std::floor(free_tokens / static_cast<double>(std::max<std::uint64_t>(
                                   kv_tokens_of(record, expected_length(request) + 1), 1)));
  const double slots = std::clamp<double>(record.load.running + fitting, 1, record.batch_size);
  const double batch = std::min(others + 1, slots);
  // With no slot, it waits until that many of those ahead have ended.
  const double to_outwait = others + 1 - batch;
  const double waiting_steps =
      to_outwait > 0 ? static_cast<double>(ahead.reply_tokens) * to_outwait / others / slots : 0;
  const double own_prompt = (request.prompt_tokens - cached) * token_seconds;
  const double reply =
      (waiting_steps + std::max(request.reply_tokens, 1U)) * cost.seconds_for(batch);
  // Prompts ahead hold up the first token, which is the wait that a reader notices most. In a
  // queue, that wait is for a slot instead.
  const double first_token_weight = to_outwait > 0 ? 1 : 8;
  const double prompts_ahead = static_cast<double>(ahead.prompt_tokens) * token_seconds;
  return {prompts_ahead + own_prompt + reply,
          first_token_weight * prompts_ahead + batch * own_prompt + reply};
}

} // namespace troupe
