#pragma once

#include "messages/tokens.hpp"

#include <string>

/// What passes between dispatchers and instances: one-way, free of actor handles, and always
/// through the link, wherever the two ends are.
namespace troupe {

/// Names one life of one actor. A restarted actor has a new address, so nothing meant for its
/// predecessor reaches it.
struct address {
  /// The incarnation of the node, drawn when its process starts.
  std::uint64_t node = 0;
  std::uint32_t id = 0;

  auto operator<=>(const address&) const = default;
};
TROUPE_INSPECT(address, node, id)

struct stage {
  address instance;
  layer_range layers;
};
TROUPE_INSPECT(stage, instance, layers)

/// Stages that cover each of a model's layers once, in order.
using route = std::vector<stage>;

/// One attempt at one sequence, unique to its dispatcher. A replay takes a new lease, so tokens of
/// an abandoned attempt are never mistaken for its own.
using lease_id = std::uint64_t;

struct sequence_start {
  lease_id lease = 0;
  route stages;
  sequence work;
};
TROUPE_INSPECT(sequence_start, lease, stages, work)

struct sequence_credit {
  lease_id lease = 0;
  /// The new `sequence::credit`.
  std::uint32_t credit = 0;
};
TROUPE_INSPECT(sequence_credit, lease, credit)

/// All that one event leads a dispatcher to tell one instance.
struct orders {
  address from;
  address to;
  std::vector<sequence_start> starts;
  std::vector<sequence_credit> credits;
  std::vector<lease_id> cancels;
};
TROUPE_INSPECT(orders, from, to, starts, credits, cancels)

struct sequence_update {
  lease_id lease = 0;
  /// Prompt tokens that have come from the prefix cache since the last update.
  std::uint32_t cached_tokens = 0;
  /// The next positions, in order. None means that the prompt has advanced.
  std::vector<scored_token> tokens;
  /// Why the sequence cannot run on any instance; empty if it can.
  std::string failure;
};
TROUPE_INSPECT(sequence_update, lease, cached_tokens, tokens, failure)

/// All that one step of an instance made for one dispatcher.
struct step_report {
  address from;
  address to;
  std::vector<sequence_update> updates;
};
TROUPE_INSPECT(step_report, from, to, updates)

} // namespace troupe
