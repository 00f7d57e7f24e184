#include "actors/dispatcher/item_queue.hpp"

#include <algorithm>

namespace troupe {

item_count item_count::of(std::span<const batch_item> counted) {
  item_count sum;
  for (const batch_item& item : counted)
    sum += {1, item.cost, item.bytes.size()};
  return sum;
}

item_count& item_count::operator+=(const item_count& other) {
  return *this = {items + other.items, cost + other.cost, bytes + other.bytes};
}

item_count& item_count::operator-=(const item_count& other) {
  return *this = {items - other.items, cost - other.cost, bytes - other.bytes};
}

double item_count::batches(const batch_terms& terms) const {
  const auto share = [](std::uint64_t part, std::uint64_t limit) {
    return limit == 0 ? 0 : static_cast<double>(part) / static_cast<double>(limit);
  };
  return std::max(
      {share(items, terms.max_items), share(cost, terms.max_cost), share(bytes, max_item_bytes)});
}

void item_queue::push(request_id id, std::span<const batch_item> items, const batch_terms& terms) {
  const item_count size = item_count::of(items);
  const bool large = items.size() > 1 && size.batches(terms) > 1;
  lane& chosen = large ? large_ : small_;
  chosen.left += size;
  by_request_[id] = chosen.waiters.insert(chosen.waiters.end(), {id, items, 0, large});
}

void item_queue::remove(request_id id) {
  if (const auto entry = by_request_.extract(id)) {
    const waiter& leaving = *entry.mapped();
    lane& its = leaving.large ? large_ : small_;
    its.left -= item_count::of(leaving.items.subspan(leaving.taken));
    its.waiters.erase(entry.mapped());
  }
}

void item_queue::fill(lane& from, filling& batch, double share, const batch_terms& terms,
                      const std::function<bool(request_id)>& is_wanted) {
  while (!from.waiters.empty()) {
    waiter& next = from.waiters.front();
    const request_id id = next.id;
    if (next.taken == 0 && !is_wanted(id)) {
      remove(id);
      continue;
    }
    const std::size_t first = next.taken;
    for (; next.taken < next.items.size(); ++next.taken) {
      const item_count one = item_count::of(next.items.subspan(next.taken, 1));
      item_count grown = batch.size;
      grown += one;
      if (batch.size.items > 0 && grown.batches(terms) > share)
        break;
      batch.size = grown;
      from.left -= one;
    }
    if (next.taken > first)
      batch.runs.push_back({id, first, next.taken - first});
    if (next.taken < next.items.size()) {
      if (next.large && next.taken > first)
        from.waiters.splice(from.waiters.end(), from.waiters, from.waiters.begin());
      return;
    }
    remove(id);
  }
}

std::vector<item_run> item_queue::take_batch(const batch_terms& terms,
                                             const std::function<bool(request_id)>& is_wanted) {
  // They alternate, since one costly item can leave the second no room.
  large_first_ = !large_first_;
  lane& first = large_first_ ? large_ : small_;
  lane& second = large_first_ ? small_ : large_;
  filling batch;
  fill(first, batch, second.waiters.empty() ? 1 : 0.5, terms, is_wanted);
  fill(second, batch, 1, terms, is_wanted);
  fill(first, batch, 1, terms, is_wanted);
  return std::move(batch.runs);
}

item_count item_queue::total() const {
  return item_count(small_.left) += large_.left;
}

std::pair<double, double> item_queue::ahead_of(const item_count& newcomer,
                                               const batch_terms& terms) const {
  const double own = newcomer.batches(terms);
  const double small = small_.left.batches(terms);
  const double large = large_.left.batches(terms);
  const bool is_large = newcomer.items > 1 && own > 1;
  const double of_large =
      std::min(large, is_large ? own * static_cast<double>(large_.waiters.size()) : small + own);
  const double of_small = is_large ? std::min(small, of_large + own) : small;
  const auto cost = [](const lane& of, double part, double whole) {
    return whole > 0 ? static_cast<double>(of.left.cost) * part / whole : 0;
  };
  return {of_small + of_large, cost(small_, of_small, small) + cost(large_, of_large, large)};
}

} // namespace troupe
