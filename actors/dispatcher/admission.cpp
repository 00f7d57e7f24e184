#include "actors/dispatcher/admission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {

using namespace std::chrono_literals;

std::optional<request_failure> admission::admit(request_id id, instant now) {
  if (queue_.size() >= settings_.max_queue)
    return request_failure{
        request_failure::kind::queue_full,
        fmt::format("The queue is full: {} requests are waiting (--max-queue).", queue_.size()),
        retry_delay(now)};
  queue_.emplace(now, id);
  list_deadline(id, entries_[id] = {now, now});
  return std::nullopt;
}

/// The oldest request's wait is the best guess at how long the queue takes to turn over. Clients
/// ignore a delay of more than a minute.
duration admission::retry_delay(instant now) const {
  return std::clamp<duration>(queue_.empty() ? 0s : now - queue_.begin()->first, 1s, 60s);
}

void admission::note_first_token(request_id id) {
  if (entry& times = entries_.at(id); !std::exchange(times.has_first_token, true))
    queue_.erase({times.arrival, id});
}

void admission::remove(request_id id) {
  if (const auto removed = entries_.extract(id)) {
    queue_.erase({removed.mapped().arrival, id});
    deadlines_.erase({removed.mapped().listed_deadline, id});
  }
}

void admission::list_deadline(request_id id, entry& times) {
  deadlines_.erase({times.listed_deadline, id});
  times.listed_deadline = times.last_progress + settings_.request_timeout;
  if (settings_.max_latency && !times.has_first_token)
    times.listed_deadline = std::min(times.listed_deadline, times.arrival + *settings_.max_latency);
  deadlines_.emplace(times.listed_deadline, id);
}

std::vector<std::pair<request_id, request_failure>> admission::expire(instant now) {
  std::vector<std::pair<request_id, request_failure>> expired;
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const request_id id = deadlines_.begin()->second;
    entry& times = entries_.at(id);
    list_deadline(id, times);
    if (times.listed_deadline > now)
      continue;
    const bool stalled = times.last_progress + settings_.request_timeout <= now;
    expired.emplace_back(
        id, request_failure{
                request_failure::kind::too_late,
                stalled ? fmt::format("The request made no progress for {} (--request-timeout).",
                                      format_duration(settings_.request_timeout))
                        : fmt::format("The request had no first token within {} (--max-latency).",
                                      format_duration(*settings_.max_latency)),
                retry_delay(now)});
    remove(id);
  }
  return expired;
}

std::optional<instant> admission::next_deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

} // namespace troupe
