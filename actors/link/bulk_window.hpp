#pragma once

#include "actors/link/bandwidth_meter.hpp"

namespace troupe {

/// How much bulk data may be on its way to one peer. TCP alone would fill the buffer of the slowest
/// router on the way, where tokens would wait too. So the window grows only while chunks come
/// through with little more than the link's own delay.
class bulk_window {
public:
  /// The wait in the network's queues that the window aims to stay under.
  static constexpr duration target_wait = std::chrono::milliseconds(25);
  static constexpr std::size_t smallest_size = 8 << 10;
  static constexpr std::size_t largest_size = 16 << 20;

  /// A longer one is ignored while chunks are on their way, since the next of them would pass its
  /// own wait off as the link's delay.
  void set_round_trip(duration time) { round_trip_ = empty() ? time : std::min(time, round_trip_); }

  /// The size of the chunk that may be sent now, or 0.
  [[nodiscard]] std::size_t room(instant now);
  void note_sent(std::size_t bytes, instant now);
  /// Notes the receipt of the oldest chunk, which `arrived` by its receiver's clock.
  void note_receipt(duration arrived, instant now);

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  /// For how long a receipt has been due.
  [[nodiscard]] duration stood_still(instant now) const;
  [[nodiscard]] const bandwidth_meter& meter() const { return meter_; }

private:
  struct chunk {
    std::size_t bytes = 0;
    instant sent;
  };

  [[nodiscard]] std::size_t least_size() const;
  [[nodiscard]] std::size_t most_size() const;

  std::deque<chunk> chunks_;
  std::size_t in_flight_ = 0;
  std::size_t size_ = 0;
  /// Whether the window has met its target since the link was idle, and now changes gently.
  bool settled_ = false;
  duration round_trip_ = duration::max();
  instant last_receipt_{};
  duration last_arrival_{};
  duration last_wait_{};
  bandwidth_meter meter_;
};

} // namespace troupe
