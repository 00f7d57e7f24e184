#pragma once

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
  /// Or a batch's cost.
  std::uint32_t prompt_tokens = 0;
  /// An estimate; see `expected_reply`.
  std::uint32_t reply_tokens = 0;
  /// The context that the sequence is expected to need; 0 if unknown.
  std::uint32_t context = 0;
  /// `prefix_hashes` of the prompt; may be empty.
  std::vector<std::uint64_t> prefixes;
  /// Instances that have said that they are full, to be used only if there is no other.
  std::vector<address> avoid;
  /// The most tokens that the reply can still have.
  std::uint32_t reply_limit = 0;
  /// A replay, which does without a KV transfer in case that is what failed.
  bool keeps_together = false;
  /// That of the reply so far, which it keeps if it can.
  std::optional<std::string> precision;
};

enum class lease_outcome : std::uint8_t {
  success,
  /// The instance's own fault, and nothing else.
  failure,
  cancelled,
};

/// Also withdraws a request that has not been granted.
struct lease_end {
  lease_id lease = 0;
  lease_outcome outcome = lease_outcome::cancelled;
  /// On success, the tokens of the prompt and the reply.
  std::uint32_t size = 0;
  /// On failure, what the status page gives as the cause of the ban.
  std::string reason;
  /// On failure, the instance at fault; unset for the first stage.
  address culprit;
};

/// The ends apply first, so that a replay avoids the instance that has just failed it.
struct lease_changes {
  std::vector<lease_end> ends;
  std::vector<lease_request> requests;
  std::vector<lease_id> first_tokens;
  /// Their keys and values have reached their decode instances.
  std::vector<lease_id> transfers;

  [[nodiscard]] bool empty() const {
    return ends.empty() && requests.empty() && first_tokens.empty() && transfers.empty();
  }
};

struct lease_grant {
  lease_id lease = 0;
  route stages;
  /// See `sequence_start`.
  address decode_instance;
  std::string precision;
  /// The name of each stage's node, and then the decode instance's.
  std::vector<std::string> nodes;
};

struct ban {
  address instance;
  std::string reason;

  bool operator==(const ban&) const = default;
};

/// What a service's instances offer, as a whole.
struct service_capacity {
  /// Those that would be given work now; at least 1 while any might be.
  std::uint32_t instances = 0;
  /// For a batch service, the tightest among them.
  batch_terms terms;
  /// If layers are missing, a sentence that names them.
  std::string shortage;

  bool operator==(const service_capacity&) const = default;
};

struct lease_grants {
  std::vector<lease_grant> grants;
  /// Set when it has changed.
  std::optional<service_capacity> capacity;
};

} // namespace troupe
