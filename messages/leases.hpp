#pragma once

#include "messages/engine_identity.hpp"
#include "messages/packets.hpp"

#include <optional>

/// What a dispatcher and its balancer tell each other. These never leave the node.
namespace troupe {

/// A reply's limit says little of its length, once it is large.
constexpr std::uint32_t expected_reply(std::uint32_t limit) {
  return limit < 256 ? limit : 256;
}

struct lease_request {
  lease_id lease = 0;
  /// The tokens to prefill, or the cost of a batch.
  std::uint32_t prompt_tokens = 0;
  /// The tokens that the reply is expected to have; see `expected_reply`.
  std::uint32_t reply_tokens = 0;
  /// The context that the sequence is expected to need; 0 if unknown.
  std::uint32_t context = 0;
  /// The prompt's `prefix_hashes`, if the dispatcher knows its tokens.
  std::vector<std::uint64_t> prefixes;
  /// Instances that have said that they are full, to be used only if there is no other.
  std::vector<address> avoid;
  /// The most tokens that the reply can still have.
  std::uint32_t reply_limit = 0;
  /// Set for a replay, which does without a KV transfer in case that is what failed.
  bool keeps_together = false;
  /// The precision of the reply so far, which a replay keeps if it can.
  std::optional<std::string> precision;
  /// The size of a batch's items and of their expected results.
  std::uint32_t batch_bytes = 0;
  /// If set, only an upstream engine with this identity will do.
  std::optional<engine_identity> engine;
  /// Whether the instances in `avoid` are ruled out, even if there is no other.
  bool must_avoid = false;
};

enum class lease_outcome : std::uint8_t {
  success,
  /// The instance was at fault, and is banned for a while.
  failure,
  cancelled,
};

/// Ends a lease, or withdraws a request that has not been granted.
struct lease_end {
  lease_id lease = 0;
  lease_outcome outcome = lease_outcome::cancelled;
  /// On success, the tokens of the prompt and the reply.
  std::uint32_t size = 0;
  /// On failure, what the status page gives as the cause of the ban.
  std::string reason;
  /// On failure, the instance at fault; unset for the first stage.
  address culprit;
  /// The instance that lost touch with the culprit, if the front door did not. Their link is then
  /// at fault.
  address witness;
};

struct ban {
  address instance;
  std::string reason;

  bool operator==(const ban&) const = default;
};

/// The ends apply first, so that a replay avoids the instance that has just failed it.
struct lease_changes {
  std::vector<lease_end> ends;
  std::vector<lease_request> requests;
  std::vector<lease_id> first_tokens;
  /// The leases whose KV cache has reached their decode instance.
  std::vector<lease_id> transfers;
  /// Instances that were found to be at fault after their leases had ended.
  std::vector<ban> bans;

  [[nodiscard]] bool empty() const {
    return ends.empty() && requests.empty() && first_tokens.empty() && transfers.empty() &&
           bans.empty();
  }
};

struct lease_grant {
  lease_id lease = 0;
  route stages;
  /// If set, the instance that takes the sequence over after its first token.
  address decode_instance;
  std::string precision;
  /// The name of each stage's node, and then the decode instance's.
  std::vector<std::string> nodes;
  /// The identity of the instance, if it is an upstream engine.
  engine_identity engine;
};

/// What a service's instances offer, as a whole.
struct service_capacity {
  /// The number of instances that would be given work now; at least 1 while any might be.
  std::uint32_t instances = 0;
  /// The tightest terms among a batch service's instances.
  batch_terms terms;
  /// If layers are missing, or their holders cannot reach each other, a sentence that says so.
  std::string shortage;
  /// Whether cuts between nodes have left no route for so long that new requests are refused.
  bool is_severed = false;

  bool operator==(const service_capacity&) const = default;
};

struct lease_grants {
  std::vector<lease_grant> grants;
  /// The service's capacity, if it has changed.
  std::optional<service_capacity> capacity;
};

} // namespace troupe
