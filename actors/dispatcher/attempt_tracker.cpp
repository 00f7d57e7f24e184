#include "actors/dispatcher/attempt_tracker.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe {

lease_id attempt_tracker::begin(lease_request request) {
  request.lease = ++last_lease_;
  decisions_.leases.requests.push_back(request);
  attempts_[last_lease_] = {std::move(request)};
  return last_lease_;
}

void attempt_tracker::ask_again() {
  for (const auto& [lease, each] : attempts_)
    if (!each.granted)
      decisions_.leases.requests.push_back(each.request);
}

bool attempt_tracker::accept(const lease_grant& grant) {
  const auto found = attempts_.find(grant.lease);
  if (found == attempts_.end())
    decisions_.leases.ends.push_back({grant.lease});
  // Both a balancer that died and its successor may grant it.
  if (found == attempts_.end() || found->second.granted)
    return false;
  found->second = {{}, true, grant.stages, grant.decode_instance};
  return true;
}

address attempt_tracker::instance_of(lease_id lease) const {
  const route& stages = attempts_.at(lease).stages;
  return stages.empty() ? address{} : stages.front().instance;
}

void attempt_tracker::note_takeover(lease_id lease) {
  attempt& moved = attempts_.at(lease);
  moved.stages.front().instance = std::exchange(moved.decode_instance, {});
  decisions_.leases.transfers.push_back(lease);
}

void attempt_tracker::end(lease_end ending) {
  const auto ended = attempts_.extract(ending.lease);
  if (!ended)
    return;
  if (const attempt& was = ended.mapped(); !was.stages.empty())
    for (const address holder : {was.stages.front().instance, was.decode_instance})
      if (holder.is_set() && holder != ending.culprit)
        orders_for(holder).cancels.push_back(ending.lease);
  decisions_.leases.ends.push_back(std::move(ending));
}

std::optional<request_failure> attempt_tracker::lose(const attempt_loss& loss,
                                                     std::span<const std::string> labels,
                                                     std::uint32_t& failures) {
  end({loss.lease, loss.bans ? lease_outcome::failure : lease_outcome::cancelled, 0, loss.reason,
       loss.culprit, loss.witness});
  // It may be alive and know nothing of this, or have got the work over a new connection while the
  // news of the old one's end was on its way here.
  if (loss.bans && loss.culprit.is_set())
    orders_for(loss.culprit).cancels.push_back(loss.lease);
  if (loss.bans)
    for (const std::string& label : labels)
      decisions_.failovers.push_back({label, loss.reason});
  failures += loss.costs_retry ? 1 : 0;
  if (failures <= max_retries)
    return std::nullopt;
  return request_failure{
      request_failure::kind::internal,
      fmt::format("The request was given up after {} instances failed under it. The last: {}.",
                  failures, loss.reason)};
}

std::vector<attempt_loss> attempt_tracker::lost_with(address lost, bool bounced) const {
  std::vector<attempt_loss> losses;
  for (const auto& [lease, each] : attempts_) {
    const auto stage = std::ranges::find_if(
        each.stages, [lost](const auto& part) { return lost.covers(part.instance); });
    const address needed = stage != each.stages.end() ? stage->instance : each.decode_instance;
    if (needed.is_set() && lost.covers(needed))
      losses.push_back({lease, "it ended or went out of reach", needed, true, !bounced});
  }
  return losses;
}

std::vector<attempt_loss> attempt_tracker::lost_with_link() const {
  std::vector<attempt_loss> losses;
  for (const auto& [lease, each] : attempts_)
    if (each.granted)
      losses.push_back({.lease = lease, .reason = "the link crashed", .costs_retry = true});
  return losses;
}

} // namespace troupe
