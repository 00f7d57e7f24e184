#include "api/link_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace troupe {

void link_watch::update(std::vector<node_hello> nodes, std::set<std::uint64_t> undialled,
                        link_table links, instant now) {
  now_ = now;
  undialled_ = std::move(undialled);
  if (nodes == nodes_ && links == links_)
    return;
  nodes_ = std::move(nodes);
  std::map<std::uint64_t, instant> earlier = std::exchange(known_since_, {});
  for (const node_hello& each : nodes_)
    known_since_[each.node] = earlier.try_emplace(each.node, now).first->second;
  note_losses(links);
  links_ = std::move(links);
  std::erase_if(lost_since_, [this](const auto& each) {
    const auto [one, other] = each.first;
    return !known_since_.contains(one) || !known_since_.contains(other) ||
           !links_.is_cut(one, other);
  });
}

void link_watch::note_losses(const link_table& later) {
  for (const node_hello& each : nodes_)
    for (const std::uint64_t peer : links_.peers_of(each.node))
      if (!later.reaches(each.node, peer).value_or(true))
        lost_since_.try_emplace(node_pair(std::minmax(each.node, peer)), now_);
}

std::optional<bool> link_watch::is_reachable(std::uint64_t from, std::uint64_t to) const {
  const std::optional<bool> there = links_.reaches(from, to);
  const std::optional<bool> back = links_.reaches(to, from);
  // A node that has frozen goes on reporting its links, until this one has lost it too.
  if (!there || there != back)
    return std::nullopt;
  if (*there)
    return true;
  const auto lost = lost_since_.find(node_pair(std::minmax(from, to)));
  const instant due = lost != lost_since_.end()
                          ? lost->second + redial_time
                          : std::max(known_since_.at(from), known_since_.at(to)) + joining_time;
  if (now_ < due || (undialled_.contains(from) && undialled_.contains(to)))
    return std::nullopt;
  return false;
}

std::vector<std::string> link_watch::problems() const {
  // For each node, by its place in `nodes_`, those that it is cut off from.
  std::vector<std::set<std::size_t>> cuts(nodes_.size());
  for (std::size_t one = 0; one < nodes_.size(); ++one)
    for (std::size_t other = 0; other < one; ++other)
      if (!is_reachable(nodes_[one].node, nodes_[other].node).value_or(true)) {
        cuts[one].insert(other);
        cuts[other].insert(one);
      }
  std::vector<std::string> sentences;
  while (!cuts.empty()) {
    const auto worst =
        std::ranges::max_element(cuts, {}, [](const auto& each) { return each.size(); });
    if (worst->empty())
      break;
    const auto one = static_cast<std::size_t>(worst - cuts.begin());
    std::vector<std::string_view> others;
    for (const std::size_t other : std::exchange(*worst, {})) {
      cuts[other].erase(one);
      others.emplace_back(nodes_[other].name);
    }
    std::ranges::sort(others);
    const std::string_view name = nodes_[one].name;
    sentences.push_back(
        others.size() == 1
            ? fmt::format("The nodes {} and {} cannot reach each other.",
                          std::min(name, others.front()), std::max(name, others.front()))
            : fmt::format("The node {} and these nodes cannot reach each other: {}.", name,
                          fmt::join(others, ", ")));
  }
  std::ranges::sort(sentences);
  return sentences;
}

} // namespace troupe
