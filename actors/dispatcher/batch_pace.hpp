#pragma once

#include "actors/dispatcher/cost_fit.hpp"
#include "messages/packets.hpp"

#include <map>

namespace troupe {

/// How fast a service's instances get through batches, and until when they are busy.
class batch_pace {
public:
  void release(std::uint64_t cost, duration oldest_wait, instant now);
  /// Ends a batch that was sent to `instance` at `sent`, and learns from its time.
  void complete(address instance, std::uint64_t cost, instant sent, instant now);
  /// Ends a batch that has no result.
  void abandon(std::uint64_t cost, instant now);
  void set_instances(std::uint32_t instances) { instances_ = instances; }

  [[nodiscard]] const cost_fit& fit() const { return fit_; }
  /// The usual wait of a batch's oldest request.
  [[nodiscard]] double mean_wait_seconds() const { return mean_wait_; }
  [[nodiscard]] instant last_completion() const { return last_completion_; }
  /// The time until an instance is free, after the batches in flight and then these.
  [[nodiscard]] double wait_seconds(double cost, double batches, instant now) const;
  /// The time that this work would take by itself.
  [[nodiscard]] double run_seconds(double cost, double batches) const;

private:
  /// The instances that share the work. One that the balancer passes over adds no speed.
  [[nodiscard]] double width() const;

  struct user {
    instant last_completion;
    std::uint64_t last_batch;
  };

  cost_fit fit_;
  std::uint32_t instances_ = 0;
  std::map<address, user> recent_;
  std::uint64_t completed_ = 0;
  std::uint32_t batches_in_flight_ = 0;
  std::uint64_t cost_in_flight_ = 0;
  /// When the work in flight was last known to be all still to do.
  instant reckoned_{};
  instant last_completion_{};
  double mean_wait_ = 0;
};

} // namespace troupe
