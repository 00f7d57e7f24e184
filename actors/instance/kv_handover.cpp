#include "actors/instance/kv_handover.hpp"

#include <utility>

namespace troupe {

transfer_plan kv_handover::plan_for(job& moving, std::uint32_t tokens) {
  return {moving.key, moving.partner, memory_.export_pages(moving.chain, tokens), tokens,
          moving.work.request};
}

void kv_handover::offer(job& done, instant now) {
  done.transfer = transfer_side::sending;
  mail_[done.partner].offers.push_back({done.key, done.work, limits_.page_form});
  sender_.begin(plan_for(done, done.computed), now);
}

void kv_handover::take_offer(job& offered, address sender) {
  offered.partner = sender;
  offered.transfer = transfer_side::offered;
  offered_[offered.id] = &offered;
}

void kv_handover::accept(job& incoming, instant now) {
  offered_.erase(incoming.id);
  incoming.transfer = transfer_side::receiving;
  receiver_.begin(plan_for(incoming, incoming.work.reported - 1),
                  incoming.chain.blocks.size() * limits_.groups.full_pages, now);
}

std::vector<sequence_key> kv_handover::exchange(instant now) {
  sender_.send(mail_, now);
  receiver_.send(mail_);
  std::vector<sequence_key> arrived;
  for (const auto& [key, bytes, time] : receiver_.take_arrivals(now)) {
    arrived.push_back(key);
    ++totals_.transfers;
    totals_.transfer_bytes += bytes;
    totals_.transfer_ns += time.count();
  }
  return arrived;
}

page_copies kv_handover::plan_copies(bool busy) {
  if (idle())
    return {};
  // Small reads let the network start early. Between long steps, a read must keep up with one.
  std::uint64_t budget = 2 * kv_sender::window;
  if (busy)
    budget = std::max<std::uint64_t>(
        8 * budget, 2 * limits_.page_bytes * (limits_.batch_tokens / limits_.page_tokens + 1));
  return {sender_.plan_reads(budget), receiver_.plan_writes()};
}

void kv_handover::finish_copies(std::vector<std::string> read) {
  sender_.finish_reads(std::move(read));
  receiver_.finish_writes();
}

/// An offer that has not been sent is withdrawn, since the ends in its packet would come before it.
void kv_handover::leave(job& leaving) {
  const auto is_own = [&leaving](const kv_offer& each) { return each.key == leaving.key; };
  if (std::exchange(leaving.transfer, transfer_side::none) == transfer_side::sending &&
      leaving.partner.is_set() && std::erase_if(mail_[leaving.partner].offers, is_own) == 0)
    mail_[leaving.partner].ends.push_back(leaving.key);
  offered_.erase(leaving.id);
  sender_.drop(leaving.key);
  receiver_.drop(leaving.key);
}

std::vector<sequence_key> kv_handover::overdue(instant now) const {
  std::vector<sequence_key> keys = sender_.overdue(now);
  std::ranges::copy(receiver_.overdue(now), std::back_inserter(keys));
  return keys;
}

std::optional<instant> kv_handover::next_deadline() const {
  if (idle())
    return std::nullopt;
  return std::min(sender_.next_deadline(), receiver_.next_deadline());
}

} // namespace troupe
