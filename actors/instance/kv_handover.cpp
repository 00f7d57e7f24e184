// A scheduler at either end of a KV transfer. The sender keeps a finished prompt's pages, offers
// them, and lets go once the receiver has them all. Whatever goes wrong, the sequence is replayed.

#include "actors/instance/scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

/// Those that hold its computed tokens.
std::vector<std::uint32_t> filled_pages(const page_chain& chain, std::uint32_t tokens,
                                        std::uint32_t page_tokens) {
  const std::size_t count =
      std::min<std::size_t>((tokens + page_tokens - 1) / page_tokens, chain.pages.size());
  return {chain.pages.data(), chain.pages.data() + count};
}

} // namespace

void scheduler::offer(job_id id) {
  job& done = jobs_.at(id);
  unschedule(id);
  done.transfer = transfer_side::sending;
  mail_.traffic[done.partner].offers.push_back({done.key, done.work, limits_.page_form});
  sender_.begin({done.key, done.partner,
                 filled_pages(done.chain, done.computed, limits_.page_tokens), done.computed},
                now_);
}

void scheduler::take_offer(address from, kv_offer offered) {
  if (problem_with(offered.work) != nullptr || offered.page_form != limits_.page_form ||
      offered.work.reported != offered.work.tokens.size()) {
    mail_.reports[offered.key.dispatcher].updates.push_back(
        {.lease = offered.key.lease,
         .failure = "its keys and values do not fit its decode instance",
         .requeued = requeue::moved});
  } else if (const job_id id = add_job(offered.key, std::move(offered.work), limits_.layers)) {
    jobs_.at(id).partner = from;
    jobs_.at(id).transfer = transfer_side::offered;
    offered_.insert(id);
  }
}

void scheduler::take_receipt(address from, const kv_receipt& receipt) {
  if (!sender_.acknowledge(from, receipt, now_))
    return;
  const job_id id = find(receipt.key);
  jobs_.at(id).partner = {}; // It goes on there.
  remove(id);
}

void scheduler::move_transfers() {
  while (!offered_.empty()) {
    job& oldest = jobs_.at(*offered_.begin());
    pool_.take_cached(oldest.chain, oldest.reusable());
    if (!reserve(oldest)) {
      pool_.release(oldest.chain);
      break;
    }
    offered_.erase(offered_.begin());
    oldest.transfer = transfer_side::receiving;
    const std::uint32_t tokens = oldest.work.reported - 1;
    receiver_.begin({oldest.key, oldest.partner,
                     filled_pages(oldest.chain, tokens, limits_.page_tokens), tokens},
                    oldest.chain.sealed, now_);
  }
  sender_.send(mail_.traffic, now_);
  receiver_.send(mail_.traffic);
  for (const auto& [key, bytes, time] : receiver_.take_arrivals(now_)) {
    const job_id id = find(key);
    job& arrived = jobs_.at(id);
    arrived.partner = {};
    arrived.transfer = transfer_side::none;
    arrived.computed = arrived.work.reported - 1;
    arrived.evicted = true; // Hits on its prompt are no news to its client.
    pool_.seal(arrived.chain, arrived.reusable());
    note_answered(arrived);
    running_.insert(id);
    on_takeover(id);
    report(arrived, {.taken_over = true});
    ++totals_.transfers;
    totals_.transfer_bytes += bytes;
    totals_.transfer_ns += time.count();
  }
}

step scheduler::plan_copies() {
  if (sender_.size() + receiver_.size() == 0)
    return {};
  // Small reads let the network start early. Between long steps, a read must keep up with one.
  std::uint64_t budget = 2 * kv_sender::window;
  if (!running_.empty() || !waiting_.empty())
    budget = std::max<std::uint64_t>(
        8 * budget, 2 * limits_.page_bytes * (limits_.batch_tokens / limits_.page_tokens + 1));
  return {.reads = sender_.plan_reads(budget), .writes = receiver_.plan_writes()};
}

void scheduler::finish_copies(step_result result) {
  sender_.finish_reads(std::move(result.read));
  receiver_.finish_writes();
  for (auto place = by_key_.begin(); !result.failure.empty() && place != by_key_.end();)
    if (const job_id id = (place++)->second; jobs_.at(id).transfer != transfer_side::none)
      requeue_job(id, requeue::failed, result.failure);
}

void scheduler::leave_transfer(job_id id) {
  job& leaving = jobs_.at(id);
  if (std::exchange(leaving.transfer, transfer_side::none) == transfer_side::sending &&
      leaving.partner.is_set())
    mail_.traffic[leaving.partner].ends.push_back(leaving.key);
  offered_.erase(id);
  sender_.drop(leaving.key);
  receiver_.drop(leaving.key);
  on_release();
}

void scheduler::advance(instant now) {
  now_ = now;
  if (next_deadline().value_or(instant::max()) > now)
    return;
  for (const auto& keys : {sender_.overdue(now), receiver_.overdue(now)})
    for (const sequence_key& key : keys)
      requeue_job(find(key), requeue::moved, "its KV transfer stood still");
  move_transfers();
}

std::optional<instant> scheduler::next_deadline() const {
  if (sender_.size() + receiver_.size() == 0)
    return std::nullopt;
  return std::min(sender_.next_deadline(), receiver_.next_deadline());
}

} // namespace troupe
