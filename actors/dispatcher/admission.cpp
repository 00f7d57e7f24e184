#include "actors/dispatcher/admission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {

using namespace std::chrono_literals;

std::optional<request_failure> admission::refusal(std::uint32_t max_queue, instant now) const {
  if (queue_.size() < max_queue)
    return std::nullopt;
  return request_failure{
      request_failure::kind::queue_full,
      fmt::format("The queue is full: {} requests are waiting (--max-queue).", queue_.size()),
      retry_delay(now)};
}

void admission::admit(request_id id, std::optional<duration> limit, instant now) {
  queue_.emplace(now, id);
  list_deadline(id, entries_[id] = {now, now, limit});
}

/// Says when to try again. The oldest request's wait is the best guess at how long the queue takes
/// to turn over, and clients ignore a delay of more than a minute.
duration admission::retry_delay(instant now) const {
  return std::clamp<duration>(queue_.empty() ? 0s : now - queue_.begin()->first, 1s, 60s);
}

void admission::set_limit(request_id id, std::optional<duration> limit) {
  if (entry& times = entries_.at(id); std::exchange(times.limit, limit) != limit)
    list_deadline(id, times);
}

void admission::note_first_token(request_id id) {
  leave_queue(id);
  set_limit(id, std::nullopt);
}

void admission::remove(request_id id) {
  leave_queue(id);
  deadlines_.erase({entries_.extract(id).mapped().listed_deadline, id});
}

void admission::list_deadline(request_id id, entry& times) {
  deadlines_.erase({times.listed_deadline, id});
  const duration until_stalled = times.last_progress - times.arrival + settings_.request_timeout;
  times.listed_deadline =
      times.arrival + std::min(until_stalled, times.limit.value_or(until_stalled));
  deadlines_.emplace(times.listed_deadline, id);
}

std::optional<admission::expiry> admission::next_expired(instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const request_id id = deadlines_.begin()->second;
    entry& times = entries_.at(id);
    list_deadline(id, times);
    if (times.listed_deadline > now)
      continue;
    const bool stalled = times.last_progress + settings_.request_timeout <= now;
    return expiry{id,
                  {request_failure::kind::too_late,
                   stalled
                       ? fmt::format("The request made no progress for {} (--request-timeout).",
                                     format_duration(settings_.request_timeout))
                       : fmt::format("The request had no first token within {} (--max-latency).",
                                     format_duration(*times.limit)),
                   retry_delay(now)},
                  stalled};
  }
  return std::nullopt;
}

std::optional<instant> admission::next_deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

} // namespace troupe
