#include "actors/dispatcher/batch_pace.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

void batch_pace::release(std::uint64_t cost, duration oldest_wait, instant now) {
  constexpr double newest_weight = 0.1;
  mean_wait_ += newest_weight * (to_seconds(oldest_wait) - mean_wait_);
  if (batches_in_flight_++ == 0)
    reckoned_ = now;
  cost_in_flight_ += cost;
}

void batch_pace::complete(address instance, std::uint64_t cost, instant sent, instant now) {
  // Time behind our own last batch there is not this one's; the network and others' work are.
  user& used = recent_.try_emplace(instance, user{sent, 0}).first->second;
  fit_.observe(cost, now - std::max(sent, used.last_completion));
  used = {now, ++completed_};
  const std::uint64_t memory = std::max<std::uint64_t>(cost_fit::window, 4ULL * instances_);
  std::erase_if(recent_,
                [&](const auto& each) { return each.second.last_batch + memory < completed_; });
  last_completion_ = now;
  abandon(cost, now);
}

void batch_pace::abandon(std::uint64_t cost, instant now) {
  --batches_in_flight_;
  cost_in_flight_ -= cost;
  reckoned_ = now;
}

double batch_pace::width() const {
  return static_cast<double>(
      std::max<std::size_t>(std::min<std::size_t>(recent_.size(), instances_), 1));
}

double batch_pace::wait_seconds(double cost, double batches, instant now) const {
  const double in_flight =
      fit_.line().seconds_for(static_cast<double>(cost_in_flight_), batches_in_flight_) / width();
  const double left =
      batches_in_flight_ < instances_ ? 0 : std::max(in_flight - to_seconds(now - reckoned_), 0.0);
  return left + fit_.line().seconds_for(cost, batches) / width();
}

double batch_pace::run_seconds(double cost, double batches) const {
  const double whole = std::max(std::ceil(batches), 1.0);
  return fit_.line().seconds_for(cost, whole) / std::min(whole, width());
}

} // namespace troupe
