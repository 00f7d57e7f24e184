#pragma once

#include "actors/balancer/member.hpp"

#include <algorithm>
#include <map>

namespace troupe {

/// The pairs of instances that have lost touch under a lease, while the front door reached both.
/// A ban covers the moment until their nodes report the cut, and a link that keeps coming and
/// going.
class link_bans {
public:
  void fail(address one, address other, instant now) {
    // One fault fails all the leases of a link; only the first counts towards the streak.
    if (entry& pair = pairs_[std::minmax(one, other)]; now >= pair.until)
      pair.until = now + ban_after(pair.streak++);
  }

  void succeed(address one, address other) { pairs_.erase(std::minmax(one, other)); }

  [[nodiscard]] bool contains(address one, address other, instant now) const {
    const auto found = pairs_.find(std::minmax(one, other));
    return found != pairs_.end() && now < found->second.until;
  }

  void keep_among(const std::map<address, member>& members) {
    std::erase_if(pairs_, [&members](const auto& each) {
      return !members.contains(each.first.first) || !members.contains(each.first.second);
    });
  }

private:
  struct entry {
    instant until;
    std::uint32_t streak = 0;
  };

  std::map<std::pair<address, address>, entry> pairs_;
};

} // namespace troupe
