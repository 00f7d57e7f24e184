#include "actors/link/bulk_window.hpp"

#include <cmath>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t first_size = 32 << 10;
/// After so long a pause the link may be another, and the window starts small again.
constexpr duration idle_time = 1s;

} // namespace

/// Others' traffic, and the jitter of a radio, delay chunks too. They cannot close the window.
std::size_t bulk_window::least_size() const {
  const std::optional<double> rate = meter_.bytes_per_s();
  if (!rate)
    return first_size;
  const double bytes = *rate * (to_seconds(round_trip_) + 0.1);
  return static_cast<std::size_t>(std::clamp<double>(bytes, smallest_size, 128 << 10));
}

/// A window that doubles learns of its queue a round trip late, so the bandwidth bounds it too.
std::size_t bulk_window::most_size() const {
  const double bytes =
      meter_.bytes_per_s().value_or(HUGE_VAL) * to_seconds(round_trip_ + 2 * target_wait);
  return static_cast<std::size_t>(std::min<double>(bytes, largest_size));
}

std::size_t bulk_window::room(instant now) {
  if (chunks_.empty() && (size_ == 0 || now > last_receipt_ + idle_time)) {
    size_ = least_size();
    settled_ = false;
  }
  return in_flight_ < size_ ? std::clamp<std::size_t>(size_ / 8, 2 << 10, 512 << 10) : 0;
}

void bulk_window::note_sent(std::size_t bytes, instant now) {
  chunks_.push_back({bytes, now});
  in_flight_ += bytes;
}

void bulk_window::note_receipt(duration arrived, instant now) {
  const chunk done = chunks_.front();
  chunks_.pop_front();
  // An echo that was held up would pass a queue off as the link's own delay.
  round_trip_ = std::min(round_trip_, now - done.sent);
  // The chunk before it left the link's queue one round trip before its receipt came.
  if (done.sent <= last_receipt_ - round_trip_)
    meter_.add(done.bytes, std::max<duration>(arrived - last_arrival_, 0s), now);
  else
    meter_.pause();
  last_receipt_ = now;
  last_arrival_ = arrived;

  // One late receipt is no sign of a queue.
  const duration wait = now - done.sent - round_trip_;
  if (std::min(wait, std::exchange(last_wait_, wait)) > target_wait) {
    size_ -= std::min(size_, done.bytes / 4);
    settled_ = true;
  } else if (2 * in_flight_ > size_) {
    size_ += settled_ ? done.bytes / 8 : done.bytes;
  }
  size_ = std::max(std::min(size_, most_size()), least_size());
  in_flight_ -= done.bytes;
}

duration bulk_window::stood_still(instant now) const {
  return chunks_.empty() ? 0s : now - std::max(chunks_.front().sent, last_receipt_);
}

} // namespace troupe
