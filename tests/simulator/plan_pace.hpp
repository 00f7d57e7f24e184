#pragma once

#include "tests/simulator/fault_plan.hpp"

namespace troupe::test {

/// How long work takes in a plan's cluster, on its slowest machines and over its worst link.
class plan_pace {
public:
  explicit plan_pace(const fault_plan& plan);

  /// From the arrival of that many tokens to the second token of their reply, with nothing else to
  /// do.
  [[nodiscard]] duration reading(std::size_t tokens) const;
  /// All of a request, with nothing else to do, if it is evicted or replayed once.
  [[nodiscard]] duration alone(const planned_request& request) const;
  /// Between two tokens of a reply that has its place on a route, however busy that is.
  [[nodiscard]] duration longest_pause() const;
  /// How long a frame may wait for its turn on a line with those limits, which must have a
  /// bandwidth.
  [[nodiscard]] duration longest_wait(const scenario_link& line) const;

private:
  /// These are in seconds.
  double longest_step_ = 0;
  double decode_step_ = 0;
  double prompt_token_ = 0;
  double delay_ = 0;
  double lost_segment_ = 0;
  double line_wait_ = 0;
  /// A row on one hop, and a token of a KV transfer.
  double row_ = 0;
  double transfer_token_ = 0;

  /// Whether a scheduler may evict a reply after each token, as `splitwise` does when it is short
  /// of memory.
  bool evicts_in_turn_ = false;
  double stages_;
  double row_bytes_;
  std::uint32_t loss_odds_;
};

} // namespace troupe::test
