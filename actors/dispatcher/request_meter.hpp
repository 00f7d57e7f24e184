#pragma once

#include "actors/dispatcher/attempt_tracker.hpp"
#include "messages/totals.hpp"

namespace troupe {

/// Counts, times and logs one service's requests, by standing between a policy and their clients.
/// It must outlive that policy.
class request_meter {
public:
  explicit request_meter(std::string service, service_totals earlier = {})
      : service_(std::move(service)), totals_(std::move(earlier)) {}

  /// Gives the time of the events that follow.
  void advance(instant now) { now_ = now; }
  /// Replaces the submission's sink with one that counts what passes through it.
  void watch(submit_request& submission);
  void watch(submit_relay& submission);
  void watch(submit_batch& submission);
  void note(const failover& lost);
  /// From now on, a request that ends unanswered was not given up by its client.
  void close() { closed_ = true; }

  [[nodiscard]] const service_totals& totals() const { return totals_; }

  class reading;

private:
  std::string service_;
  service_totals totals_;
  instant now_{};
  bool closed_ = false;
};

} // namespace troupe
