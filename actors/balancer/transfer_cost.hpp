#pragma once

#include "actors/balancer/member.hpp"
#include "messages/kv_room.hpp"
#include "messages/links.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

/// The size of a prompt's KV cache on that instance.
inline std::uint64_t transfer_bytes_of(const instance_record& record, std::uint32_t prompt_tokens) {
  const generator_details& pool = record.generator();
  return kv_tokens_of(record, prompt_tokens) * pool.page_bytes / std::max(pool.page_tokens, 1U);
}

/// Whether a prompt's pages would cross, behind those before them, about as soon as the receiver
/// could compute them itself. A link that has not been measured is tried.
inline bool is_worth_sending(const member& sender, const member& receiver,
                             std::uint32_t prompt_tokens, const link_table& links) {
  /// A reader does not notice this much, and roles keep long prompts out of its later steps.
  constexpr double bearable_seconds = 0.5;
  const auto rate = links.bytes_per_s(sender.record.instance.node, receiver.record.instance.node);
  const auto computing = [](const member& each, std::uint64_t tokens) {
    return static_cast<double>(tokens) * each.record.load.cost().prompt_token_seconds();
  };
  const auto bytes = static_cast<double>(sender.own.transfer_bytes +
                                         transfer_bytes_of(sender.record, prompt_tokens));
  return !rate || bytes / *rate <= computing(sender, sender.work().prompt_tokens) +
                                       computing(receiver, prompt_tokens) + bearable_seconds;
}

/// Seconds until a batch's results would be back at the front door `node`. Its items and results
/// are `bytes` together, and cross while other batches are computed.
inline double predict_batch_finish(const member& worker, std::uint32_t cost, std::uint64_t bytes,
                                   std::uint64_t node, const link_table& links) {
  /// Less than this is noise, which must not break the tie between equal instances.
  constexpr double negligible_seconds = 1e-3;
  const instance_load& load = worker.record.load;
  const backlog ahead = worker.work();
  const double own = load.step_seconds + cost * double{load.token_seconds};
  const double before = ahead.sequences * double{load.step_seconds} +
                        static_cast<double>(ahead.prompt_tokens) * load.token_seconds;
  const std::uint64_t other = worker.record.instance.node;
  const double rate = std::min(links.bytes_per_s(node, other).value_or(HUGE_VAL),
                               links.bytes_per_s(other, node).value_or(HUGE_VAL));
  const double crossing = static_cast<double>(bytes) / rate +
                          to_seconds(links.round_trip(node, other).value_or(duration::zero()));
  return std::max(before, static_cast<double>(worker.own.transfer_bytes) / rate) + own +
         std::max(crossing - negligible_seconds, 0.0);
}

} // namespace troupe
