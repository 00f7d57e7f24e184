#pragma once

#include "base/units.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace troupe {

/// A token bucket for the payloads that leave at once, ahead of bulk data. Without it, many that
/// are each small would fill a slow link's queue, as a burst of prompts does.
class urgent_budget {
public:
  /// The most that one lease may have in an urgent packet, which is room for a decode's row.
  static constexpr std::uint64_t largest = 48 << 10;
  /// A payload of up to this size, such as a token or an event of a relay, is free.
  static constexpr std::uint64_t free_bytes = 1 << 10;

  /// It fills at three quarters of the link's bandwidth, and not at all until that is measured. It
  /// holds what the link takes in a moment, so that the decodes of a step can arrive together.
  void refill(std::optional<double> bytes_per_s, instant now) {
    const double rate = bytes_per_s.value_or(0);
    capacity_ = std::clamp<double>(rate / 100, largest, 1 << 20);
    spent_ = std::max(spent_ - 0.75 * rate * to_seconds(now - std::exchange(filled_, now)), 0.0);
  }

  /// Takes that many bytes if they may leave at once, and returns whether they may.
  [[nodiscard]] bool take(std::uint64_t bytes) {
    if (bytes <= free_bytes)
      return true;
    if (bytes > largest || spent_ + static_cast<double>(bytes) > capacity_)
      return false;
    spent_ += static_cast<double>(bytes);
    return true;
  }

private:
  double capacity_ = largest;
  double spent_ = 0;
  instant filled_{};
};

} // namespace troupe
