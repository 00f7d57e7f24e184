#include "actors/balancer/mixed_pool.hpp"

#include "messages/kv_room.hpp"
#include "messages/page_exchange.hpp"

#include <algorithm>

namespace troupe {
namespace {

using enum instance_role;

instance_role list_of(const member& each) {
  return each.borrowed ? mixed : each.record.generator().role;
}

std::uint64_t load_of(const member& each) {
  return each.load();
}

/// Other front doors' bookings are not announced, so their share of what is in use stands in.
std::uint64_t booking_of(const member& each) {
  const instance_load& load = each.record.load;
  const std::uint64_t sequences =
      std::max({load.running + load.waiting, each.others.sequences, 1U});
  return each.own.booked_tokens +
         each.others.reply_tokens * each.record.generator().groups.full_pages +
         load.kv_used_tokens * each.others.sequences / sequences;
}

/// The announced batch is a little old, but one task always finds a slot at once.
bool has_task_outside_batch(const member& each) {
  return each.own.tasks + each.others.sequences > std::max(each.record.load.batched, 1U);
}

/// The first of that list's least, or null.
member* least(const std::vector<member*>& candidates, instance_role list,
              std::uint64_t (*measure)(const member&)) {
  const auto rank = [measure](const member* each) {
    return std::tuple(measure(*each), each->moved, each->list_order());
  };
  member* best = nullptr;
  for (member* each : candidates)
    if (list_of(*each) == list && (best == nullptr || rank(each) < rank(best)))
      best = each;
  return best;
}

member* decode_side(const std::vector<member*>& candidates, const lease_request& request) {
  for (const instance_role list : {decode, mixed})
    if (member* best = least(candidates, list, booking_of);
        best != nullptr && booking_of(*best) + kv_tokens_of(best->record, longest_length(request)) <
                               best->record.generator().kv_total_tokens)
      return best;
  return nullptr;
}

member* least_loaded_of_all(const std::vector<member*>& candidates) {
  member* best = nullptr;
  for (const instance_role list : {prefill, mixed, decode})
    if (member* own = least(candidates, list, load_of);
        own != nullptr && (best == nullptr || own->load() < best->load()))
      best = own;
  return best;
}

} // namespace

member* mixed_pool::prefill_side(const std::vector<member*>& candidates,
                                 const lease_request& request) const {
  for (const instance_role list : {prefill, mixed})
    if (member* best = least(candidates, list, load_of);
        best != nullptr && (!has_task_outside_batch(*best) ||
                            best->load() + request.prompt_tokens <= prefill_queue_tokens_))
      return best;
  return nullptr;
}

std::optional<mixed_pool::sides> mixed_pool::choose(const std::vector<member*>& candidates,
                                                    const lease_request& request,
                                                    const link_test& can_send) {
  const bool has_decode = longest_length(request) > request.prompt_tokens + 1;
  if (request.keeps_together || !has_decode) {
    member* alone =
        has_decode ? decode_side(candidates, request) : prefill_side(candidates, request);
    alone = alone != nullptr ? alone : least_loaded_of_all(candidates);
    return sides{alone, alone};
  }

  sides chosen{prefill_side(candidates, request)};
  const member* sender =
      chosen.prefill != nullptr ? chosen.prefill : least(candidates, decode, load_of);
  std::vector<member*> receivers = candidates;
  std::erase_if(receivers, [sender](const member* each) {
    return sender != nullptr && !can_exchange_pages(each->record, sender->record);
  });
  const bool has_room = decode_side(receivers, request) != nullptr;
  std::erase_if(receivers, [&](const member* each) {
    return sender != nullptr && each != sender && !can_send(*sender, *each);
  });
  chosen.decode = decode_side(receivers, request);
  if (has_room && chosen.decode == nullptr)
    return std::nullopt;
  if (chosen.prefill == nullptr)
    chosen.prefill = borrow(least(candidates, decode, load_of));
  if (chosen.decode == nullptr)
    chosen.decode = borrow(least(receivers, prefill, booking_of));
  if (chosen.prefill == nullptr || chosen.decode == nullptr)
    chosen.prefill = chosen.decode = least_loaded_of_all(candidates);
  return chosen;
}

member* mixed_pool::borrow(member* lent) {
  if (lent != nullptr) {
    lent->borrowed = true;
    lent->moved = ++moves_;
  }
  return lent;
}

void mixed_pool::return_if_idle(member& lent) {
  if (lent.borrowed && lent.own.leases == 0 && lent.others.sequences == 0) {
    lent.borrowed = false;
    lent.moved = ++moves_;
  }
}

} // namespace troupe
