#pragma once

#include "messages/batches.hpp"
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
  /// The actor's number on its node, where 0 stands for them all.
  std::uint32_t id = 0;

  [[nodiscard]] bool covers(address other) const {
    return node == other.node && (id == 0 || id == other.id);
  }
  [[nodiscard]] bool is_set() const { return *this != address{}; }
  auto operator<=>(const address&) const = default;
};
TROUPE_INSPECT(address, node, id)

struct stage {
  address instance;
  layer_range layers;
};
TROUPE_INSPECT(stage, instance, layers)

/// Stages that cover each of a model's layers once, in order. Memory is taken stage by stage, so to
/// rule out deadlock, the (end, begin) of the instances' own spans must rise along every route.
using route = std::vector<stage>;

/// One attempt at one sequence, unique to its dispatcher. A replay takes a new lease, so tokens of
/// an abandoned attempt are never mistaken for its own.
using lease_id = std::uint64_t;

struct sequence_start {
  lease_id lease = 0;
  route stages;
  sequence work;
  /// If set, the instance that takes the sequence over after its first token.
  address decode_instance;
};
TROUPE_INSPECT(sequence_start, lease, stages, work, decode_instance)

struct batch_start {
  lease_id lease = 0;
  std::vector<batch_item> items;
  /// The labels of the requests that have items in it.
  std::vector<std::string> labels;
};
TROUPE_INSPECT(batch_start, lease, items, labels)

/// A client's own request, for an upstream engine.
struct relay_start {
  lease_id lease = 0;
  std::string service;
  /// The route, as in "/v1/chat/completions".
  std::string path;
  std::string body;
  /// KiB of the response, counted from its start, that may be sent before more credit comes.
  std::uint32_t credit = 0;
  std::string label;
  /// Hashes of the prompt's longest prefixes, for the engine to announce.
  std::vector<std::uint64_t> prefixes;
  /// Set for a question of Troupe's own, whose route need not be open to clients.
  bool is_check = false;
};
TROUPE_INSPECT(relay_start, lease, service, path, body, credit, label, prefixes, is_check)

struct sequence_credit {
  lease_id lease = 0;
  /// The new `credit` of a sequence or a relay.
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
  std::vector<relay_start> relays;
  std::vector<batch_start> batches;
};
TROUPE_INSPECT(orders, from, to, starts, credits, cancels, relays, batches)

/// Whether an instance gives work back to its dispatcher for another to do, and why.
enum class requeue : std::uint8_t {
  no,
  /// The instance is stopping, or has no room, which is nobody's fault.
  moved,
  /// The instance has failed, or the one that it names has.
  failed,
};

struct sequence_update {
  lease_id lease = 0;
  /// Prompt tokens that have come from the prefix cache since the last update.
  std::uint32_t cached_tokens = 0;
  /// The next positions, in order. None means that the prompt has advanced.
  std::vector<scored_token> tokens;
  /// Why it was requeued; or else, if not empty, why it cannot run on any instance.
  std::string failure;
  requeue requeued = requeue::no;
  /// The instance that failed it, if not the sender.
  address culprit;
  /// The sender is the sequence's `decode_instance`, and now has its keys and values.
  bool taken_over = false;
  /// The time of the steps that made this update, on every stage of its route.
  std::uint64_t step_ns = 0;
};
TROUPE_INSPECT(sequence_update, lease, cached_tokens, tokens, failure, requeued, culprit,
               taken_over, step_ns)

struct batch_update {
  lease_id lease = 0;
  /// The results of the batch's next items, in order.
  std::vector<item_result> results;
  /// Why it was requeued.
  std::string failure;
  requeue requeued = requeue::no;
  /// The time of the step that made these results.
  std::uint64_t step_ns = 0;
};
TROUPE_INSPECT(batch_update, lease, results, failure, requeued, step_ns)

/// The next part of an upstream engine's response.
struct relay_update {
  lease_id lease = 0;
  std::uint16_t status = 0;
  std::string content_type;
  std::string retry_after;
  std::string bytes;
  bool last = false;
  /// Why it was requeued.
  std::string failure;
  requeue requeued = requeue::no;
  /// The engine has failed a health check, and has sent nothing of this response since that began.
  bool stalled = false;
};
TROUPE_INSPECT(relay_update, lease, status, content_type, retry_after, bytes, last, failure,
               requeued, stalled)

/// All that one step of an instance made for one dispatcher.
struct step_report {
  address from;
  address to;
  std::vector<sequence_update> updates;
  std::vector<relay_update> relayed;
  std::vector<batch_update> batches;
};
TROUPE_INSPECT(step_report, from, to, updates, relayed, batches)

} // namespace troupe
