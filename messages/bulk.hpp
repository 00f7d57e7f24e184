#pragma once

#include "messages/inspect.hpp"

#include <string>

/// How a link carries a large message, a *parcel*, without holding up the small ones.
namespace troupe {

enum class parcel_state : std::uint8_t { unfinished, whole, cancelled };

/// The next bytes of a parcel. Chunks of different parcels take turns.
struct bulk_chunk {
  std::uint64_t parcel = 0;
  std::uint64_t offset = 0;
  /// The urgent packets that were sent before the parcel was queued, which it must not overtake.
  std::uint64_t after = 0;
  parcel_state state = parcel_state::unfinished;
  std::string bytes;
};
TROUPE_INSPECT(bulk_chunk, parcel, offset, after, state, bytes)

/// Answers each chunk, in order.
struct bulk_receipt {
  /// When it came, by the receiver's clock. Only the differences between these count.
  std::int64_t arrived_ns = 0;
};
TROUPE_INSPECT(bulk_receipt, arrived_ns)

/// What a link holds for all its peers.
struct link_backlog {
  /// The bulk data that has no receipt yet.
  std::uint64_t bytes = 0;
};

} // namespace troupe
