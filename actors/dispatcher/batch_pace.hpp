#pragma once

#include "actors/dispatcher/cost_fit.hpp"
#include "messages/packets.hpp"

#include <map>

namespace troupe {

/// How fast a service's instances get through batches, and until when they are busy.
class batch_pace {
public:
  void release(std::uint64_t cost, duration oldest_wait, instant now);
  /// For a batch that was sent to `instance` at `sent`.
  void complete(address instance, std::uint64_t cost, instant sent, instant now);
  /// For one that ends in any other way.
  void abandon(std::uint64_t cost, instant now);
  void set_instances(std::uint32_t instances) { instances_ = instances; }

  [[nodiscard]] const cost_line& line() const { return line_; }
  /// Of each batch's oldest request.
  [[nodiscard]] double mean_wait_seconds() const { return mean_wait_; }
  [[nodiscard]] instant last_completion() const { return last_completion_; }
  /// Until an instance is free, after the batches in flight and then these.
  [[nodiscard]] double wait_seconds(double cost, double batches, instant now) const;
  /// For this work alone.
  [[nodiscard]] double run_seconds(double cost, double batches) const;

private:
  /// The instances that share the work. One that the balancer passes over adds no speed.
  [[nodiscard]] double width() const;

  struct user {
    instant last_completion;
    std::uint64_t last_batch;
  };

  cost_line line_;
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
