#pragma once

#include "base/units.hpp"

#include <algorithm>
#include <optional>
#include <vector>

namespace troupe {

/// Shares a device among its engines by the time that each has used.
class fair_turns {
public:
  /// An instance plans its next step only once it has the last one's result. Without this short
  /// wait for it, turns would simply alternate, however unequal their lengths.
  static constexpr duration anticipation = std::chrono::milliseconds(1);

  explicit fair_turns(std::size_t engines) : engines_(engines) {}

  void ask(std::size_t engine) {
    // Time spent idle earns no credit.
    engines_.at(engine) = {std::max(engines_.at(engine).used, floor_), true};
  }

  [[nodiscard]] bool has_waiting() const {
    return std::ranges::any_of(engines_, &account::waiting);
  }

  /// The engine to run now. If there is none while some wait, ask again after `anticipation`.
  [[nodiscard]] std::optional<std::size_t> next(instant now) const {
    std::optional<std::size_t> least;
    for (std::size_t engine = 0; engine < engines_.size(); ++engine) {
      const bool expected = engine == last_ && now < last_end_ + anticipation;
      if ((engines_[engine].waiting || expected) &&
          (!least || engines_[engine].used < engines_[*least].used))
        least = engine;
    }
    return least && engines_[*least].waiting ? least : std::nullopt;
  }

  void record(std::size_t engine, instant start, instant end) {
    floor_ = engines_[engine].used;
    engines_[engine] = {floor_ + (end - start), false};
    last_ = engine;
    last_end_ = end;
  }

private:
  struct account {
    duration used{};
    bool waiting = false;
  };

  std::vector<account> engines_;
  duration floor_{};
  std::optional<std::size_t> last_;
  instant last_end_{};
};

} // namespace troupe
