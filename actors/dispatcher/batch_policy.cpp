#include "actors/dispatcher/batch_policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace troupe {
namespace {

using namespace std::chrono_literals;
using cause = request_failure::kind;

/// Waits are predicted with this much to spare, so that what is admitted is answered in time.
constexpr double wait_margin = 1.25;

} // namespace

batch_policy::~batch_policy() {
  for (const auto& [id, state] : requests_)
    state.request.sink->fail(
        {cause::unavailable, "The server dropped the request: it is stopping or restarting.", 1s});
}

std::optional<duration> batch_policy::service_limit() const {
  const duration announced(capacity_.terms.max_latency_ns);
  if (announced <= duration::zero())
    return settings_.max_latency;
  return std::min(announced, settings_.max_latency.value_or(announced));
}

std::optional<duration> batch_policy::limit_for(const submit_batch& request) const {
  const std::optional<duration> limit = service_limit();
  return limit ? std::min(*limit, request.deadline.value_or(*limit)) : request.deadline;
}

bool batch_policy::would_be_late(const request_state& state, double wait, instant now) const {
  const std::optional<duration> limit = limit_for(state.request);
  // While it waits, later arrivals fill its batch, and it is answered only along with them.
  const double run = std::max(
      pace_.run_seconds(static_cast<double>(state.size.cost), state.size.batches(capacity_.terms)),
      std::min(pace_.line().mean_seconds(), wait));
  if (!limit || state.exempt)
    return false;
  // A device whose speed wanders needs more to spare, but never so much that it would stand idle.
  const double wander =
      std::min({2 * pace_.line().overrun() * (wait + run), wait, to_seconds(*limit) / 2});
  const double spare = std::max(wait * (wait_margin - 1), wander);
  return to_seconds(now - state.arrival) + wait + spare + run > to_seconds(*limit);
}

duration batch_policy::retry_delay(instant now) const {
  const item_count queued = queue_.total();
  return std::clamp<duration>(
      from_seconds(pace_.wait_seconds(static_cast<double>(queued.cost),
                                      queued.batches(capacity_.terms), now)),
      1s, 60s);
}

request_failure batch_policy::too_late(const request_state& state, instant now) const {
  const duration limit = *limit_for(state.request);
  return {cause::too_late,
          fmt::format("The request cannot be answered within {} ({}).", format_duration(limit),
                      limit == service_limit() ? "--max-latency" : "its deadline"),
          retry_delay(now)};
}

std::optional<request_failure> batch_policy::refusal(const request_state& state,
                                                     instant now) const {
  const std::uint32_t announced = capacity_.terms.max_queue;
  if (queue_.requests() >= (announced != 0 ? announced : settings_.max_queue))
    return request_failure{
        cause::queue_full,
        fmt::format("The queue is full: {} requests are waiting (--max-queue).", queue_.requests()),
        retry_delay(now)};
  if (const std::uint64_t bytes = queue_.total().bytes; bytes >= max_queued_bytes)
    return request_failure{cause::queue_full,
                           fmt::format("The queue is full: it holds {}.", format_size(bytes)),
                           retry_delay(now)};
  const auto [batches, cost] = queue_.ahead_of(state.size, capacity_.terms);
  if (would_be_late(state, pace_.wait_seconds(cost, batches, now), now))
    return too_late(state, now);
  return std::nullopt;
}

void batch_policy::batch(submit_batch submission, instant now) {
  if (closed_) {
    submission.sink->fail({cause::unavailable, *closed_});
    return;
  }
  for (batch_item& item : submission.items)
    item.cost = std::max(item.cost, 1U);
  request_state arrived{std::move(submission), {}, now, now};
  arrived.size = item_count::of(arrived.request.items);
  arrived.exempt = queue_.requests() == 0 && flights_.size() < capacity_.instances;
  if (const auto failure = refusal(arrived, now)) {
    shed(arrived.request, *failure);
    return;
  }
  const request_id id = arrived.request.id;
  request_state& state = requests_[id] = std::move(arrived);
  state.results.resize(state.unanswered = state.request.items.size());
  if (queue_.requests() == 0)
    queued_since_ = now;
  newest_arrival_ = now;
  queue_.push(id, state.request.items, capacity_.terms);
  list_deadline(state);
}

void batch_policy::list_deadline(request_state& state) {
  deadlines_.erase({state.due, state.request.id});
  state.due = state.last_progress + settings_.request_timeout;
  if (const auto limit = state.begun ? state.request.deadline : limit_for(state.request))
    state.due = state.arrival + std::min(*limit, state.due - state.arrival);
  deadlines_.emplace(state.due, state.request.id);
}

/// Nothing if the next batch must wait for a slot.
std::optional<instant> batch_policy::release_time() const {
  const item_count queued = queue_.total();
  const bool full = queued.batches(capacity_.terms) >= 1;
  if (queued.items == 0 || flights_.size() >= std::size_t{capacity_.instances} * (full ? slots : 1))
    return std::nullopt;
  if (full || (queue_.requests() == 1 && flights_.empty()))
    return instant{};
  // It waits for company while n * (the newest one's wait + 1 ms + one more's cost) is under the
  // usual wait: but never for longer than sharing a batch can save, or than the limit allows.
  const auto waiting = static_cast<double>(queue_.requests());
  const auto cost = static_cast<double>(queued.cost);
  const cost_line& line = pace_.line();
  const double cheap =
      0.95 * pace_.mean_wait_seconds() / waiting - 0.001 - line.unit_seconds() * cost / waiting;
  return std::min(
      {newest_arrival_ + from_seconds(cheap),
       std::max(queued_since_, pace_.last_completion()) + from_seconds(line.fixed_seconds()),
       deadlines_.begin()->first - from_seconds(2 * line.seconds_for(cost))});
}

void batch_policy::proceed(instant now) {
  pace_.set_instances(capacity_.instances);
  while ((held_until_ = release_time()) && *held_until_ <= now)
    release(now);
}

void batch_policy::release(instant now) {
  const double wait = pace_.wait_seconds(0, 0, now) / wait_margin;
  std::vector<request_id> hopeless;
  flight batch{queue_.take_batch(capacity_.terms, [&](request_id id) {
    const bool late = would_be_late(requests_.at(id), wait, now);
    if (late)
      hopeless.push_back(id);
    return !late;
  })};
  for (const request_id id : hopeless) {
    shed(requests_.at(id).request, too_late(requests_.at(id), now));
    remove(id);
  }
  if (batch.runs.empty())
    return;
  instant oldest = now;
  for (const item_run& run : batch.runs) {
    const request_state& state = requests_.at(run.request);
    batch.cost += item_count::of(std::span(state.request.items).subspan(run.first, run.count)).cost;
    oldest = run.first == 0 ? std::min(oldest, state.arrival) : oldest;
  }
  pace_.release(batch.cost, now - oldest, now);
  ++last_lease_;
  ask_for_lease(last_lease_, flights_[last_lease_] = std::move(batch));
}

void batch_policy::ask_for_lease(lease_id lease, const flight& batch) {
  decisions_.leases.requests.push_back(
      {lease, static_cast<std::uint32_t>(
                  std::min<std::uint64_t>(batch.cost, std::numeric_limits<std::uint32_t>::max()))});
}

void batch_policy::start(const lease_grant& grant, instant now) {
  const auto found = flights_.find(grant.lease);
  if (found != flights_.end() && found->second.instance) // A balancer's successor granted it too.
    return;
  if (found != flights_.end()) {
    flight& batch = found->second;
    std::erase_if(batch.runs,
                  [this](const item_run& run) { return !requests_.contains(run.request); });
    batch_start order{grant.lease};
    for (const item_run& run : batch.runs) {
      request_state& state = requests_.at(run.request);
      std::copy_n(&state.request.items[run.first], run.count, std::back_inserter(order.items));
      if (!state.request.label.empty())
        order.labels.push_back(state.request.label);
      if (!std::exchange(state.begun, true))
        list_deadline(state);
    }
    if (!order.items.empty()) {
      batch.instance = grant.stages.front().instance;
      batch.sent = now;
      orders_for(*batch.instance).batches.push_back(std::move(order));
      return;
    }
    pace_.abandon(batch.cost, now);
    flights_.erase(found);
  }
  decisions_.leases.ends.push_back({grant.lease});
}

void batch_policy::receive(step_report report, instant now) {
  for (batch_update& update : report.batches) {
    const auto found = flights_.find(update.lease);
    if (found == flights_.end() || !found->second.instance)
      continue;
    flight& batch = found->second;
    std::size_t expected = 0;
    for (const item_run& run : batch.runs)
      expected += run.count;
    std::ranges::move(update.results, std::back_inserter(batch.results));
    if (update.requeued == requeue::moved) {
      retry(update.lease, lease_outcome::cancelled, update.failure, false, now);
    } else if (update.requeued == requeue::failed || batch.results.size() > expected) {
      retry(update.lease, lease_outcome::failure,
            update.failure.empty() ? "it gave more results than items" : update.failure, true, now);
    } else if (batch.results.size() == expected) {
      decisions_.leases.ends.push_back(
          {update.lease, lease_outcome::success, static_cast<std::uint32_t>(batch.cost)});
      pace_.complete(*batch.instance, batch.cost, batch.sent, now);
      deliver(flights_.extract(found).mapped(), now);
    }
  }
}

void batch_policy::deliver(flight& done, instant now) {
  std::size_t next = 0;
  for (const item_run& run : done.runs) {
    item_result* results = &done.results[std::exchange(next, next + run.count)];
    const auto found = requests_.find(run.request);
    if (found == requests_.end())
      continue;
    request_state& state = found->second;
    std::move(results, results + run.count, &state.results[run.first]);
    state.last_progress = now;
    state.unanswered -= run.count;
    if (state.unanswered == 0) {
      state.request.sink->finish(std::move(state.results), false);
      remove(run.request);
    }
  }
}

void batch_policy::retry(lease_id lease, lease_outcome outcome, const std::string& reason,
                         bool counts, instant now) {
  flight lost = std::move(flights_.extract(lease).mapped());
  decisions_.leases.ends.push_back({lease, outcome, 0, reason});
  lost.failures += counts ? 1 : 0;
  for (const item_run& run : lost.runs) {
    const auto found = requests_.find(run.request);
    if (found == requests_.end())
      continue;
    request_state& state = found->second;
    if (outcome == lease_outcome::failure)
      decisions_.failovers.push_back({state.request.label, reason});
    if (lost.failures > max_retries) {
      state.request.sink->fail(
          {cause::internal,
           fmt::format("The request was given up after {} instances failed under it. The last: {}.",
                       lost.failures, reason)});
      remove(run.request);
    } else {
      state.begun = false;
      list_deadline(state);
    }
  }
  expire(now);
  // With no request left, it ends when it is granted.
  ++last_lease_;
  ask_for_lease(last_lease_, flights_[last_lease_] = {.runs = std::move(lost.runs),
                                                      .cost = lost.cost,
                                                      .failures = lost.failures});
}

void batch_policy::lose_instances(address lost, bool bounced, instant now) {
  for (auto place = flights_.begin(); place != flights_.end();)
    if (const auto& [lease, batch] = *place++; batch.instance && lost.covers(*batch.instance))
      retry(lease, lease_outcome::failure, "it ended or went out of reach", !bounced, now);
}

void batch_policy::lose_link(instant now) {
  for (auto place = flights_.begin(); place != flights_.end();)
    if (const auto& [lease, batch] = *place++; batch.instance)
      retry(lease, lease_outcome::cancelled, "the link crashed", true, now);
}

void batch_policy::lose_balancer() {
  for (const auto& [lease, batch] : flights_)
    if (!batch.instance)
      ask_for_lease(lease, batch);
}

void batch_policy::shed(const submit_batch& request, const request_failure& failure) const {
  if (capacity_.terms.has_fallback)
    request.sink->finish(std::vector(request.items.size(), item_result{capacity_.terms.fallback}),
                         true);
  else
    request.sink->fail(failure);
}

void batch_policy::expire(instant now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const request_id id = deadlines_.begin()->second;
    request_state& state = requests_.at(id);
    list_deadline(state);
    if (state.due > now)
      continue;
    shed(state.request,
         state.last_progress + settings_.request_timeout > now
             ? too_late(state, now)
             : request_failure{
                   cause::too_late,
                   fmt::format("The request made no progress for {} (--request-timeout).",
                               format_duration(settings_.request_timeout)),
                   retry_delay(now)});
    remove(id);
  }
}

std::optional<instant> batch_policy::next_deadline() const {
  if (deadlines_.empty())
    return std::nullopt;
  return std::min(deadlines_.begin()->first, held_until_.value_or(instant::max()));
}

void batch_policy::cancel(request_id id) {
  if (requests_.contains(id))
    remove(id);
}

void batch_policy::close(const std::string& reason) {
  closed_ = reason;
  while (!deadlines_.empty()) {
    const request_id id = deadlines_.begin()->second;
    requests_.at(id).request.sink->fail({cause::unavailable, reason});
    remove(id);
  }
}

void batch_policy::remove(request_id id) {
  queue_.remove(id);
  deadlines_.erase({requests_.at(id).due, id});
  requests_.erase(id);
}

} // namespace troupe
