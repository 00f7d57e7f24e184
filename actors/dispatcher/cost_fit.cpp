#include "actors/dispatcher/cost_fit.hpp"

#include <algorithm>
#include <utility>

namespace troupe {

void cost_fit::observe(std::uint64_t size, duration time) {
  if (++observed_ <= ignored)
    return;
  const sample seen{static_cast<double>(size), std::max(to_seconds(time), 1e-9)};
  const std::optional<sample> earlier = std::exchange(doubted_, std::nullopt);
  if (const int direction = surprise(seen); direction != 0) {
    if (!earlier || surprise(*earlier) != direction) {
      doubted_ = seen;
      return;
    }
    samples_ = {*earlier}; // The speed has changed, so the older ones would only mislead.
  }
  samples_.push_back(seen);
  if (samples_.size() > window)
    samples_.pop_front();
  fit();
}

int cost_fit::surprise(const sample& seen) const {
  constexpr double factor = 3;
  if (samples_.empty())
    return 0;
  // Beyond the sizes seen, the time may stay as it is or grow in proportion.
  const auto [least, most] = std::ranges::minmax(samples_, {}, &sample::size);
  const double nearest = std::clamp(seen.size, least.size, most.size);
  const double expected = line_.seconds_for(nearest);
  const double scaled = expected * seen.size / nearest;
  if (seen.seconds > std::max(expected, scaled) * factor)
    return 1;
  return seen.seconds < std::min(expected, scaled) / factor ? -1 : 0;
}

void cost_fit::fit() {
  const auto count = static_cast<double>(samples_.size());
  sample mean{0, 0};
  for (const sample& each : samples_)
    mean = {mean.size + each.size / count, mean.seconds + each.seconds / count};
  double variance = 0;
  double covariance = 0;
  for (const sample& each : samples_) {
    variance += (each.size - mean.size) * (each.size - mean.size) / count;
    covariance += (each.size - mean.size) * (each.seconds - mean.seconds) / count;
  }
  // Sizes that hardly differ say nothing of the slope, so the line keeps its shape.
  constexpr double least_spread = 0.15;
  if (variance > least_spread * least_spread * mean.size * mean.size)
    line_.token_seconds = covariance / variance;
  else if (line_.token_seconds > 0)
    line_.token_seconds *= mean.seconds / line_.seconds_for(mean.size);
  const double proportional = mean.seconds / mean.size;
  line_.token_seconds = std::clamp(line_.token_seconds, proportional * 1e-6, proportional);
  line_.step_seconds = std::max(mean.seconds - line_.token_seconds * mean.size, 0.0);
  mean_seconds_ = mean.seconds;

  constexpr std::size_t in_a_row = 4;
  const auto excess = [this](const sample& of) { return of.seconds - line_.seconds_for(of.size); };
  overrun_ = 0;
  double run = 0;
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    run += excess(samples_[i]) - (i >= in_a_row ? excess(samples_[i - in_a_row]) : 0);
    overrun_ = std::max(overrun_, run / (in_a_row * mean.seconds));
  }
}

} // namespace troupe
