#pragma once

#include "messages/packets.hpp"

/// What a dispatcher and its balancer tell each other. These never leave the node.
namespace troupe {

struct lease_request {
  lease_id lease = 0;
  /// The work expected, in tokens.
  std::uint32_t size = 0;
  /// The context that the sequence may come to need.
  std::uint32_t context = 0;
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
  /// On success, the work that was done.
  std::uint32_t size = 0;
};

/// The ends apply first, so that a replay avoids the instance that has just failed it.
struct lease_changes {
  std::vector<lease_end> ends;
  std::vector<lease_request> requests;
};

struct lease_grant {
  lease_id lease = 0;
  route stages;
};

struct lease_grants {
  std::vector<lease_grant> grants;
};

} // namespace troupe
