#pragma once

#include "base/units.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

/// How long an engine's step takes: a fixed part, and a part for each token or unit of cost.
struct step_cost {
  static constexpr double shortest_seconds = 1e-7;

  double step_seconds = shortest_seconds;
  double token_seconds = shortest_seconds;

  /// The line through the times of a step of one token and of a step of `many`.
  static step_cost through(duration one, std::size_t many, duration time) {
    const double fixed = std::max(to_seconds(one), shortest_seconds);
    const double slope = to_seconds(time - one) / std::max(static_cast<double>(many) - 1, 1.0);
    return {fixed, std::max(slope, fixed / 1000)};
  }

  /// The time of that many `tokens` in all, spread over that many `steps`.
  [[nodiscard]] double seconds_for(double tokens, double steps = 1) const {
    return steps * step_seconds + tokens * token_seconds;
  }

  /// Scales each part by its share of the error. Unlike a fitted line, this stays positive and
  /// sane when every step has the same size.
  void observe(std::size_t tokens, duration time) {
    constexpr double rate = 0.2;
    if (step_seconds == shortest_seconds && token_seconds == shortest_seconds) { // No warm-up.
      step_seconds = std::max(to_seconds(time) / 2, shortest_seconds);
      token_seconds = step_seconds / static_cast<double>(tokens);
      return;
    }
    const double predicted = seconds_for(static_cast<double>(tokens));
    const double ratio = std::max(to_seconds(time), shortest_seconds) / predicted;
    const double fixed_share = step_seconds / predicted;
    step_seconds *= std::pow(ratio, rate * fixed_share);
    token_seconds *= std::pow(ratio, rate * (1 - fixed_share));
  }
};

} // namespace troupe
