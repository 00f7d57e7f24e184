#pragma once

#include "messages/inspect.hpp"

#include <string>

/// The items of a batch service: an encoder, or a user's function.
namespace troupe {

/// An item, or its result, past this size is refused.
inline constexpr std::size_t max_item_bytes = 16 << 20;

struct batch_item {
  std::string bytes;
  /// Its share of a batch's time, in the service's own unit: for an encoder, tokens.
  std::uint32_t cost = 1;
};
TROUPE_INSPECT(batch_item, bytes, cost)

struct item_result {
  std::string bytes;
  /// Why the item has no result; empty on success.
  std::string failure;
  /// Whether the failure is the fault of the item's sender.
  bool invalid = false;
};
TROUPE_INSPECT(item_result, bytes, failure, invalid)

/// What any front door needs to serve a batch service.
struct batch_terms {
  std::uint32_t max_items = 0;
  std::uint32_t max_cost = 0;
  /// A queue limit or a latency limit of 0 is left to the front door.
  std::uint32_t max_queue = 0;
  std::uint64_t max_latency_ns = 0;
  /// What each item of a shed request gets, if `has_fallback`.
  std::string fallback;
  bool has_fallback = false;
  /// Whether an encoder's inputs are cut to its context, as `--truncate` asks.
  bool truncates = false;

  bool operator==(const batch_terms&) const = default;
};
TROUPE_INSPECT(batch_terms, max_items, max_cost, max_queue, max_latency_ns, fallback, has_fallback,
               truncates)

} // namespace troupe
