#pragma once

#include "base/units.hpp"
#include "messages/records.hpp"

#include <map>

namespace troupe {

/// The latest outlook of each node. It expires as the node's records do.
class outlook_table {
public:
  /// Returns whether that is news.
  bool store(const node_outlook& outlook, duration lifetime, instant now) {
    if (outlook.node == 0)
      return false;
    entry& held = entries_[outlook.node];
    const bool is_news = held.outlook != outlook || held.expiry <= now;
    held = {outlook, now + lifetime};
    return is_news;
  }

  std::vector<node_outlook> list(instant now) {
    std::erase_if(entries_, [now](const auto& each) { return each.second.expiry <= now; });
    std::vector<node_outlook> live;
    live.reserve(entries_.size());
    for (const auto& [node, held] : entries_)
      live.push_back(held.outlook);
    return live;
  }

private:
  struct entry {
    node_outlook outlook;
    instant expiry;
  };

  std::map<std::uint64_t, entry> entries_;
};

} // namespace troupe
