#include "actors/instance/batcher.hpp"

#include "base/ensure.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe {

void batcher::apply(orders received) {
  for (batch_start& start : received.batches)
    if (!start.items.empty())
      batches_.push_back({{received.from, start.lease}, std::move(start.items)});
}

void batcher::drop(address lost) {
  std::erase_if(batches_, [lost](const batch& each) { return lost.covers(each.key.dispatcher); });
}

void batcher::drop_all(requeue how, const std::string& reason) {
  for (const batch& each : std::exchange(batches_, {}))
    if (how != requeue::no)
      mail_.reports[each.key.dispatcher].batches.push_back({each.key.lease, {}, reason, how});
}

step batcher::next_step() {
  ensure(in_flight_.empty(), "one step runs at a time");
  item_batch planned;
  std::uint64_t cost = 0;
  for (batch& next : batches_) {
    std::size_t end = next.taken;
    for (; end < next.items.size(); ++end) {
      const std::size_t before = planned.size() + end - next.taken;
      if (before > 0 && (before >= max_items_ || cost + next.items[end].cost > max_cost_))
        break;
      cost += next.items[end].cost;
    }
    // A dispatcher times each of its batches, which would go wrong if two ended together.
    const auto is_sibling = [&next](const auto& each) {
      return each.first.dispatcher == next.key.dispatcher;
    };
    if (!in_flight_.empty() &&
        (end < next.items.size() || std::ranges::any_of(in_flight_, is_sibling)))
      break;
    in_flight_.emplace_back(next.key, end - next.taken);
    for (; next.taken < end; ++next.taken)
      planned.push_back(std::move(next.items[next.taken]));
    if (end < next.items.size())
      break;
  }
  running_ = static_cast<std::uint32_t>(planned.size());
  return {std::move(planned)};
}

void batcher::complete(step_result result) {
  ensure(result.items.size() == std::exchange(running_, 0), "each item has a result");
  auto next = std::make_move_iterator(result.items.begin());
  for (const auto& [key, count] : std::exchange(in_flight_, {})) {
    const auto first = std::exchange(next, next + static_cast<std::ptrdiff_t>(count));
    const auto found = std::ranges::find(batches_, key, &batch::key);
    if (found == batches_.end())
      continue;
    mail_.reports[key.dispatcher].batches.push_back(
        {.lease = key.lease,
         .results = {first, next},
         .step_ns = static_cast<std::uint64_t>(result.time.count())});
    served_ += count;
    if (found->taken == found->items.size())
      batches_.erase(found);
  }
}

instance_load batcher::load() const {
  instance_load load{.running = running_, .served = served_, .batched = running_};
  for (const batch& each : batches_) {
    const std::uint64_t node = each.key.dispatcher.node;
    auto share = std::ranges::find(load.backlogs, node, &backlog::node);
    if (share == load.backlogs.end())
      share = load.backlogs.insert(share, {node});
    ++share->sequences;
    for (const batch_item& item : each.items)
      share->prompt_tokens += item.cost;
    load.waiting += static_cast<std::uint32_t>(each.items.size() - each.taken);
  }
  return load;
}

std::string batcher::describe_step() const {
  return fmt::format("{} items from {} batches; {} batches in all", running_, in_flight_.size(),
                     batches_.size());
}

} // namespace troupe
