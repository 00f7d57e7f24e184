#pragma once

#include "actors/balancer/member.hpp"
#include "messages/kv_room.hpp"
#include "messages/links.hpp"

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

} // namespace troupe
