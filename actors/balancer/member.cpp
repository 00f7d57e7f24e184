#include "actors/balancer/member.hpp"

#include <algorithm>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr duration shortest_ban = 1s;
constexpr duration longest_ban = 30s;

template <class Count>
void add_count(Count& total, Count part, int sign) {
  total = sign > 0 ? total + part : total - part;
}

void add_work(backlog& total, const backlog& part, int sign) {
  add_count(total.sequences, part.sequences, sign);
  add_count(total.prompt_tokens, part.prompt_tokens, sign);
  add_count(total.reply_tokens, part.reply_tokens, sign);
}

} // namespace

void commitment::add(const commitment& part, int sign) {
  add_work(work, part.work, sign);
  add_count(leases, part.leases, sign);
  add_count(layers, part.layers, sign);
  add_count(expected_tokens, part.expected_tokens, sign);
  add_count(booked_tokens, part.booked_tokens, sign);
  add_count(tasks, part.tasks, sign);
  add_count(transfer_bytes, part.transfer_bytes, sign);
}

duration ban_after(std::uint32_t streak) {
  return std::min(shortest_ban * (1 << std::min(streak, 5U)), longest_ban);
}

void member::update(const instance_record& announcement, std::uint64_t node) {
  announced = announced || announcement.version > record.version;
  record = announcement;
  others = {};
  for (const backlog& share : record.load.backlogs)
    if (share.node != node)
      add_work(others, share, 1);
}

void member::fail(const std::string& reason, instant now) {
  // One fault fails all of an instance's leases; only the first counts towards the streak.
  if (!announced)
    return;
  banned_until = now + ban_after(failure_streak++);
  announced = false;
  last_failure = reason;
  pace = {};
  prefixes = {};
}

standing member::standing_for(const lease_request& request, std::uint64_t node, instant now) const {
  if (record.state == instance_state::failing ||
      (record.context != 0 && record.context < request.context))
    return standing::unusable;
  const bool is_avoided = std::ranges::count(request.avoid, record.instance) > 0;
  if ((is_avoided && request.must_avoid) || (request.engine && *request.engine != engine()))
    return standing::unusable;
  if (is_banned(now))
    return announced && own.leases == 0 && record.state == instance_state::online
               ? standing::probed
               : standing::unusable;
  // A draining node still owes answers to the requests that it has admitted.
  if (record.state == instance_state::draining)
    return record.instance.node == node ? standing::draining_here : standing::unusable;
  return is_avoided ? standing::full : standing::good;
}

engine_identity member::engine() const {
  const auto* upstream = std::get_if<upstream_details>(&record.details);
  return upstream != nullptr ? upstream->engine : engine_identity{};
}

backlog member::work() const {
  backlog all = own.work;
  add_work(all, others, 1);
  return all;
}

} // namespace troupe
