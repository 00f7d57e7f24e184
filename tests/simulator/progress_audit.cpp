#include "tests/simulator/progress_audit.hpp"

#include <algorithm>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// For what a machine waits out between steps, such as a short ban.
constexpr duration slack = 2s;

} // namespace

void progress_audit::begin(request_id id, const planned_request& request, duration now) {
  const duration own = pace_.alone(request);
  live_request added{&request, std::max(now, request.paused_until), own + slack};
  for (auto& [other_id, other] : live_) {
    other.allowed += own;
    added.allowed += pace_.alone(*other.planned);
  }
  live_.emplace(id, std::move(added));
}

void progress_audit::end(request_id id, duration now) {
  live_.erase(id);
  last_progress_ = now;
}

/// A replay, an eviction and a pause for the reader each give a split reply new jobs.
std::string progress_audit::note_token(request_id id, std::uint32_t choice, duration now) {
  last_progress_ = now;
  const job_ledger::reply reply = ledger_.reply_of(id, choice);
  const stream before = std::exchange(live_.at(id).streams[choice], {now, reply.jobs});
  const duration pause = now - std::max(before.last_token, faults_.held_up_until());
  if (!reply.is_split || reply.jobs != before.jobs || pause <= pace_.longest_pause())
    return {};
  return fmt::format("paused for {} on its route, where {} would do", format_duration(pause),
                     format_duration(pace_.longest_pause()));
}

std::string progress_audit::review(duration now) {
  for (std::uint32_t door = 0; door < last_severed_.size(); ++door)
    if (!faults_.has_route(door, 0))
      last_severed_[door] = now;

  duration waiting_since = now;
  duration reading = slack + pace_.longest_pause();
  for (auto& [id, each] : live_) {
    if (!faults_.has_route(each.planned->door, each.planned->context()))
      each.able_from = std::max(each.able_from, now + fault_history::settling_time);
    const duration from = std::max(each.able_from, faults_.settled_at());
    if (now > from + each.allowed)
      return fmt::format("request {} has had a sound route for {}, and has not ended", id,
                         format_duration(now - from));
    waiting_since = std::min(waiting_since, from);
    reading += pace_.reading(each.streams.empty() ? each.planned->asked.tokens.size()
                                                  : each.planned->context());
  }
  if (const duration idle = now - std::max(waiting_since, last_progress_); idle > reading)
    return fmt::format("no request has had a token for {}, though one has a sound route",
                       format_duration(idle));
  return {};
}

bool progress_audit::has_sound_request() const {
  return std::ranges::any_of(live_, [this](const auto& each) {
    return faults_.has_route(each.second.planned->door, each.second.planned->context());
  });
}

bool progress_audit::was_severed(std::uint32_t door, duration now) const {
  return last_severed_.at(door) >= now - fault_history::settling_time;
}

} // namespace troupe::test
