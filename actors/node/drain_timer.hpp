#pragma once

#include "base/units.hpp"
#include "messages/node_state.hpp"

namespace troupe {

/// The phases of a node that stops: it finishes its work or runs out of time, leaves, and ends.
class drain_timer {
public:
  /// The time for the last packets to leave, before the connections close.
  static constexpr duration parting_time = std::chrono::milliseconds(250);

  drain_timer(duration timeout, bool has_peers) : timeout_(timeout), has_peers_(has_peers) {}

  void begin(instant now) {
    if (phase_ == draining::no)
      enter(draining::finishing, now + timeout_);
  }

  /// Moves on if the work is done or its time is up. Returns whether the node is to end.
  [[nodiscard]] bool advance(instant now, bool is_idle) {
    if (phase_ == draining::finishing && (is_idle || now >= deadline_))
      enter(draining::leaving, now + (is_idle && !has_peers_ ? duration::zero() : parting_time));
    return phase_ == draining::leaving && now >= deadline_;
  }

  [[nodiscard]] draining phase() const { return phase_; }
  /// When the phase ends at the latest, once the drain has begun.
  [[nodiscard]] instant deadline() const { return deadline_; }

private:
  void enter(draining phase, instant deadline) {
    phase_ = phase;
    deadline_ = deadline;
  }

  duration timeout_;
  bool has_peers_;
  draining phase_ = draining::no;
  instant deadline_{};
};

} // namespace troupe
