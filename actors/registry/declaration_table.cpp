#include "actors/registry/declaration_table.hpp"

#include <utility>

namespace troupe {

bool declaration_table::declare(const instance_record& record, duration lifetime, instant now) {
  const std::uint64_t node = record.instance.node;
  if (table_.count_of(node) >= max_per_node && !table_.holds(record.id, node)) {
    table_.expire(now);
    if (table_.count_of(node) >= max_per_node)
      return false;
  }
  return table_.declare(record, lifetime, now) != record_table::outcome::stale;
}

void declaration_table::set_peers(const std::vector<node_hello>& connected) {
  std::set<std::uint64_t> gone = std::exchange(peers_, {});
  for (const node_hello& peer : connected) {
    peers_.insert(peer.node);
    if (gone.erase(peer.node) == 0)
      next_news_ = {};
  }
  for (const std::uint64_t node : gone)
    table_.forget(node);
}

std::vector<record_news> declaration_table::take_news(std::uint64_t own, instant now) {
  std::vector<record_news> news;
  if (now < next_news_)
    return news;
  next_news_ = now + repeat_period;
  table_.expire(now);
  for (auto& [expiry, records] : table_.by_expiry(own)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(expiry - now);
    news.push_back({std::move(records), static_cast<std::uint32_t>(left.count())});
  }
  return news;
}

} // namespace troupe
