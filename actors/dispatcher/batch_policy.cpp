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

std::optional<duration> batch_policy::service_limit() const {
  const duration announced(capacity_.terms.max_latency_ns);
  const std::optional<duration> own = admission_.settings().max_latency;
  return announced > duration::zero() ? std::min(announced, own.value_or(announced)) : own;
}

std::optional<duration> batch_policy::limit_for(const submit_batch& request) const {
  const std::optional<duration> limit = service_limit();
  return limit ? std::min(*limit, request.deadline.value_or(*limit)) : request.deadline;
}

bool batch_policy::would_be_late(const request_state& state, double wait, instant now) const {
  const std::optional<duration> limit = limit_for(state.submission);
  // While it waits, later arrivals fill its batch, and it is answered only along with them.
  const double run = std::max(
      pace_.run_seconds(static_cast<double>(state.size.cost), state.size.batches(capacity_.terms)),
      std::min(pace_.fit().mean_seconds(), wait));
  if (!limit || state.exempt)
    return false;
  // A device whose speed wanders needs more to spare, but never so much that it would stand idle.
  const double wander =
      std::min({2 * pace_.fit().overrun() * (wait + run), wait, to_seconds(*limit) / 2});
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
  const duration limit = *limit_for(state.submission);
  return {cause::too_late,
          fmt::format("The request cannot be answered within {} ({}).", format_duration(limit),
                      limit == service_limit() ? "--max-latency" : "its deadline"),
          retry_delay(now)};
}

std::optional<request_failure> batch_policy::refusal(const request_state& state,
                                                     instant now) const {
  const std::uint32_t announced = capacity_.terms.max_queue;
  if (auto full =
          admission_.refusal(announced != 0 ? announced : admission_.settings().max_queue, now)) {
    full->retry_after = retry_delay(now);
    return full;
  }
  if (const std::uint64_t bytes = queue_.total().bytes;
      bytes >= max_queued_bytes && state.size.bytes > small_request_bytes)
    return request_failure{cause::queue_full,
                           fmt::format("The queue is full: it holds {}.", format_size(bytes)),
                           retry_delay(now)};
  const auto [batches, cost] = queue_.ahead_of(state.size, capacity_.terms);
  if (would_be_late(state, pace_.wait_seconds(cost, batches, now), now))
    return too_late(state, now);
  return std::nullopt;
}

void batch_policy::batch(submit_batch&& submission, instant now) {
  if (closed_) {
    submission.sink->fail(*closed_);
    return;
  }
  for (batch_item& item : submission.items)
    item.cost = std::max(item.cost, 1U);
  request_state arrived{std::move(submission), {}, now};
  arrived.size = item_count::of(arrived.submission.items);
  arrived.exempt = queue_.requests() == 0 && by_lease_.size() < capacity_.instances;
  if (const auto failure = refusal(arrived, now)) {
    shed(arrived.submission, *failure);
    return;
  }
  const request_id id = arrived.submission.id;
  request_state& state = requests_[id] = std::move(arrived);
  state.results.resize(state.unanswered = state.submission.items.size());
  if (queue_.requests() == 0)
    queued_since_ = now;
  newest_arrival_ = now;
  queue_.push(id, state.submission.items, capacity_.terms);
  admission_.admit(id, limit_for(state.submission), now);
}

/// When to release the next batch; nothing if it must wait for a slot.
std::optional<instant> batch_policy::release_time() const {
  const item_count queued = queue_.total();
  const bool full = queued.batches(capacity_.terms) >= 1;
  if (queued.items == 0 ||
      by_lease_.size() >= std::size_t{capacity_.instances} * (full ? slots : 1))
    return std::nullopt;
  if (full || (queue_.requests() == 1 && by_lease_.empty()))
    return instant{};
  // It waits for company while n * (the newest one's wait + 1 ms + one more's cost) is under the
  // usual wait: but never for longer than sharing a batch can save, or than the limit allows.
  const auto waiting = static_cast<double>(queue_.requests());
  const auto cost = static_cast<double>(queued.cost);
  const step_cost& line = pace_.fit().line();
  const double cheap =
      0.95 * pace_.mean_wait_seconds() / waiting - 0.001 - line.token_seconds * cost / waiting;
  return std::min(
      {newest_arrival_ + from_seconds(cheap),
       std::max(queued_since_, pace_.last_completion()) + from_seconds(line.step_seconds),
       *admission_.next_deadline() - from_seconds(2 * line.seconds_for(cost))});
}

void batch_policy::proceed(instant now) {
  pace_.set_instances(capacity_.instances);
  while ((held_until_ = release_time()) && *held_until_ <= now)
    release(now);
}

void batch_policy::release(instant now) {
  const double wait = pace_.wait_seconds(0, 0, now) / wait_margin;
  std::vector<request_id> hopeless;
  batch_attempt batch{queue_.take_batch(capacity_.terms, [&](request_id id) {
    const bool late = would_be_late(requests_.at(id), wait, now);
    if (late)
      hopeless.push_back(id);
    return !late;
  })};
  for (const request_id id : hopeless) {
    shed(requests_.at(id).submission, too_late(requests_.at(id), now));
    remove(id);
  }
  if (batch.runs.empty())
    return;
  instant oldest = now;
  for (const item_run& run : batch.runs) {
    const request_state& state = requests_.at(run.request);
    batch.cost +=
        item_count::of(std::span(state.submission.items).subspan(run.first, run.count)).cost;
    oldest = run.first == 0 ? std::min(oldest, state.arrival) : oldest;
    if (run.first + run.count == state.submission.items.size())
      admission_.leave_queue(run.request);
  }
  pace_.release(batch.cost, now - oldest, now);
  begin(std::move(batch));
}

void batch_policy::begin(batch_attempt batch) {
  const auto capped = [](std::uint64_t count) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(count, std::numeric_limits<std::uint32_t>::max()));
  };
  std::uint64_t bytes = 0;
  for (const item_run& run : batch.runs)
    if (const auto found = requests_.find(run.request); found != requests_.end()) {
      const auto items = std::span(found->second.submission.items).subspan(run.first, run.count);
      bytes += item_count::of(items).bytes + run.count * result_bytes_;
    }
  const lease_id lease =
      attempts_.begin({.prompt_tokens = capped(batch.cost), .batch_bytes = capped(bytes)});
  by_lease_[lease] = std::move(batch);
}

void batch_policy::send(const lease_grant& grant, instant now) {
  batch_attempt& batch = by_lease_.at(grant.lease);
  std::erase_if(batch.runs,
                [this](const item_run& run) { return !requests_.contains(run.request); });
  batch_start order{grant.lease};
  for (const item_run& run : batch.runs) {
    const submit_batch& request = requests_.at(run.request).submission;
    std::copy_n(&request.items[run.first], run.count, std::back_inserter(order.items));
    if (!request.label.empty())
      order.labels.push_back(request.label);
    // Once an instance has some of it, the service's own limit no longer ends it.
    admission_.set_limit(run.request, request.deadline);
  }
  if (order.items.empty()) {
    attempts_.note_done(grant.lease);
    attempts_.end({grant.lease});
    pace_.abandon(batch.cost, now);
    by_lease_.erase(grant.lease);
    return;
  }
  batch.sent = now;
  attempts_.orders_for(grant.stages.front().instance).batches.push_back(std::move(order));
}

void batch_policy::receive(step_report report, instant now) {
  for (batch_update& update : report.batches) {
    const auto found = by_lease_.find(update.lease);
    const address instance =
        found != by_lease_.end() ? attempts_.instance_of(update.lease) : address{};
    if (!instance.is_set())
      continue;
    batch_attempt& batch = found->second;
    std::size_t expected = 0;
    for (const item_run& run : batch.runs)
      expected += run.count;
    note_step(batch, duration(update.step_ns));
    std::ranges::move(update.results, std::back_inserter(batch.results));
    if (update.requeued != requeue::no) {
      retry(attempt_loss::of(update.lease, update.requeued, update.failure, instance), now);
    } else if (batch.results.size() > expected) {
      retry(attempt_loss::of(update.lease, requeue::failed, "it gave more results than items",
                             instance),
            now);
    } else if (batch.results.size() == expected) {
      attempts_.note_done(update.lease);
      attempts_.end({update.lease, lease_outcome::success, static_cast<std::uint32_t>(batch.cost)});
      pace_.complete(instance, batch.cost, batch.sent, now);
      deliver(by_lease_.extract(found).mapped(), now);
    }
  }
}

void batch_policy::note_step(const batch_attempt& batch, duration time) const {
  std::set<request_id> told; // A request may have several runs.
  for (const item_run& run : batch.runs)
    if (const auto found = requests_.find(run.request);
        found != requests_.end() && told.insert(run.request).second)
      found->second.submission.sink->computed_for(time);
}

void batch_policy::deliver(batch_attempt& done, instant now) {
  std::uint64_t bytes = 0;
  for (const item_result& result : done.results)
    bytes += result.bytes.size();
  result_bytes_ = bytes / done.results.size();
  std::size_t next = 0;
  for (const item_run& run : done.runs) {
    item_result* results = &done.results[std::exchange(next, next + run.count)];
    const auto found = requests_.find(run.request);
    if (found == requests_.end())
      continue;
    request_state& state = found->second;
    std::move(results, results + run.count, &state.results[run.first]);
    admission_.last_progress(run.request) = now;
    state.unanswered -= run.count;
    if (state.unanswered == 0) {
      state.submission.sink->finish(std::move(state.results), false);
      remove(run.request);
    }
  }
}

void batch_policy::retry(const attempt_loss& loss, instant now) {
  batch_attempt lost = std::move(by_lease_.extract(loss.lease).mapped());
  std::erase_if(lost.runs,
                [this](const item_run& run) { return !requests_.contains(run.request); });
  std::vector<std::string> labels;
  labels.reserve(lost.runs.size());
  for (const item_run& run : lost.runs)
    labels.push_back(requests_.at(run.request).submission.label);
  const auto given_up = attempts_.lose(loss, labels, lost.failures);
  for (const item_run& run : lost.runs) {
    if (!requests_.contains(run.request)) // It may have several runs.
      continue;
    if (given_up)
      fail(run.request, *given_up);
    else
      admission_.set_limit(run.request, limit_for(requests_.at(run.request).submission));
  }
  expire(now);
  // With no request left, it ends when it is granted.
  begin({.runs = std::move(lost.runs), .cost = lost.cost, .failures = lost.failures});
}

void batch_policy::shed(const submit_batch& request, const request_failure& failure) const {
  if (capacity_.terms.has_fallback)
    request.sink->finish(std::vector(request.items.size(), item_result{capacity_.terms.fallback}),
                         true);
  else
    request.sink->fail(failure);
}

void batch_policy::time_out(admission::expiry late, instant now) {
  const request_state& state = requests_.at(late.id);
  // The instances may have announced a longer limit since it was admitted.
  if (const auto limit = limit_for(state.submission);
      !late.stalled && (!limit || now - state.arrival < *limit)) {
    admission_.set_limit(late.id, limit);
    return;
  }
  late.failure.retry_after = retry_delay(now);
  shed(state.submission, late.stalled ? late.failure : too_late(state, now));
  remove(late.id);
}

std::optional<instant> batch_policy::next_deadline() const {
  const std::optional<instant> due = admission_.next_deadline();
  return due && held_until_ ? std::min(due, held_until_) : due;
}

void batch_policy::fail(request_id id, const request_failure& failure) {
  requests_.at(id).submission.sink->fail(failure);
  remove(id);
}

void batch_policy::remove(request_id id) {
  queue_.remove(id);
  admission_.remove(id);
  requests_.erase(id);
}

} // namespace troupe
