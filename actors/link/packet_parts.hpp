#pragma once

#include "messages/traffic.hpp"

#include <span>
#include <tuple>

/// A packet is a few lists of parts, each of which concerns one lease. These tell whose a part is,
/// and about how large.
namespace troupe {

template <class Visit>
void for_each_list(const orders&, Visit visit) {
  using packet = orders;
  std::apply([&visit](auto... lists) { (visit(lists), ...); },
             std::tuple(&packet::starts, &packet::credits, &packet::cancels, &packet::relays,
                        &packet::batches));
}

template <class Visit>
void for_each_list(const step_report&, Visit visit) {
  using packet = step_report;
  std::apply([&visit](auto... lists) { (visit(lists), ...); },
             std::tuple(&packet::updates, &packet::relayed, &packet::batches));
}

template <class Visit>
void for_each_list(const instance_traffic&, Visit visit) {
  using packet = instance_traffic;
  std::apply([&visit](auto... lists) { (visit(lists), ...); },
             std::tuple(&packet::ends, &packet::pauses, &packet::starts, &packet::ready,
                        &packet::rows, &packet::drawn, &packet::offers, &packet::chunks,
                        &packet::receipts, &packet::taken));
}

inline sequence_key key_of(const orders& packet, lease_id lease) {
  return {packet.from, lease};
}
sequence_key key_of(const orders& packet, const auto& part) {
  return {packet.from, part.lease};
}
sequence_key key_of(const step_report& packet, const auto& part) {
  return {packet.to, part.lease};
}
inline sequence_key key_of(const instance_traffic&, const sequence_key& key) {
  return key;
}
sequence_key key_of(const instance_traffic&, const auto& part) {
  return part.key;
}

inline std::uint64_t padding_of(const stage_rows& rows) {
  return rows.tokens.size() * rows.row_padding;
}

/// The bytes of whatever in a part can be large.
template <class Part>
std::uint64_t payload_of(const Part& part) {
  const auto sum = [](const auto& list) {
    std::uint64_t bytes = 0;
    for (const auto& each : list)
      bytes += payload_of(each);
    return bytes;
  };
  if constexpr (std::is_same_v<Part, stage_rows>)
    return std::span(part.activations.values).size_bytes() + padding_of(part);
  else if constexpr (std::is_same_v<Part, scored_token>)
    return (1 + part.top_logprobs.size()) * sizeof(token_value);
  else if constexpr (std::is_same_v<Part, sequence_update>)
    return sum(part.tokens);
  else if constexpr (std::is_same_v<Part, batch_start>)
    return sum(part.items);
  else if constexpr (std::is_same_v<Part, batch_update>)
    return sum(part.results);
  else if constexpr (std::is_same_v<Part, item_result>)
    return part.bytes.size() + part.failure.size();
  else if constexpr (std::is_same_v<Part, relay_start>)
    return part.body.size();
  else if constexpr (requires { part.bytes; })
    return part.bytes.size();
  else if constexpr (requires { part.work; })
    return std::span(part.work.tokens).size_bytes() +
           std::span(part.work.sampling.logit_bias).size_bytes() +
           part.work.sampling.grammar.size();
  else
    return 0;
}

} // namespace troupe
