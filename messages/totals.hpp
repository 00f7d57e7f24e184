#pragma once

#include "messages/histogram.hpp"

#include <map>

namespace troupe {

enum class request_outcome : std::uint8_t {
  ok,
  cancelled,
  invalid,
  /// These three were shed; the last got its service's fallback.
  queue_full,
  too_late,
  fallback,
  unavailable,
  failed,
};

/// In the order of the enumeration.
inline constexpr std::array<const char*, 8> outcome_names{
    "ok", "cancelled", "invalid", "queue_full", "too_late", "fallback", "unavailable", "failed"};

constexpr const char* name_of(request_outcome outcome) {
  return outcome_names.at(static_cast<std::size_t>(outcome));
}

using outcome_counts = std::map<request_outcome, std::uint64_t>;

/// What has become of one service's requests at this front door. It never leaves the node.
struct service_totals {
  outcome_counts outcomes;
  std::uint64_t open_requests = 0;
  std::uint64_t failovers = 0;
  std::uint64_t prompt_tokens = 0;
  std::uint64_t cached_tokens = 0;
  std::uint64_t completion_tokens = 0;
  /// By `latency_bounds`. The last is of the requests that succeeded.
  histogram first_token;
  histogram token_gap;
  histogram whole_request;
};

} // namespace troupe
