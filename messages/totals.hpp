#pragma once

#include "messages/histogram.hpp"

#include <map>

namespace troupe {

enum class request_outcome : std::uint8_t {
  ok,
  cancelled,
  invalid,
  /// The next three outcomes are those of a request that was shed.
  queue_full,
  too_late,
  fallback,
  unavailable,
  failed,
};

/// The outcomes' names, in the order of the enumeration.
inline constexpr std::array<const char*, 8> outcome_names{
    "ok", "cancelled", "invalid", "queue_full", "too_late", "fallback", "unavailable", "failed"};

constexpr const char* name_of(request_outcome outcome) {
  return outcome_names.at(static_cast<std::size_t>(outcome));
}

/// The outcome that an HTTP status stands for.
constexpr request_outcome outcome_of_status(unsigned status) {
  if (status == 429)
    return request_outcome::queue_full;
  if (status == 503)
    return request_outcome::unavailable;
  if (status >= 500)
    return request_outcome::failed;
  return status >= 400 ? request_outcome::invalid : request_outcome::ok;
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
  /// The histograms go by `latency_bounds`. Only requests that succeeded count as whole.
  histogram first_token;
  histogram token_gap;
  histogram whole_request;
  /// The time of each request that some step spent on it, and the rest of its time. A request that
  /// was refused at once counts in neither, nor does one for an upstream engine.
  histogram computing;
  histogram waiting;
};

} // namespace troupe
