#include "messages/links.hpp"

#include <algorithm>

namespace troupe {
namespace {

const link_quality* find_link(const link_report* report, std::uint64_t peer) {
  if (report == nullptr)
    return nullptr;
  const auto found = std::ranges::lower_bound(report->links, peer, {}, &link_quality::peer);
  return found != report->links.end() && found->peer == peer ? &*found : nullptr;
}

} // namespace

const link_report* link_table::report_of(std::uint64_t node) const {
  if (!by_node_)
    return nullptr;
  const auto found = by_node_->find(node);
  return found != by_node_->end() ? found->second.get() : nullptr;
}

bool link_table::is_cut(std::uint64_t one, std::uint64_t other) const {
  const auto lacks = [this](std::uint64_t node, std::uint64_t peer) {
    const link_report* report = report_of(node);
    return report != nullptr && find_link(report, peer) == nullptr;
  };
  return one != other && (lacks(one, other) || lacks(other, one));
}

std::optional<bool> link_table::reaches(std::uint64_t from, std::uint64_t to) const {
  const link_report* report = report_of(from);
  if (report == nullptr)
    return std::nullopt;
  return find_link(report, to) != nullptr;
}

std::vector<std::uint64_t> link_table::peers_of(std::uint64_t node) const {
  std::vector<std::uint64_t> peers;
  if (const link_report* report = report_of(node))
    for (const link_quality& link : report->links)
      peers.push_back(link.peer);
  return peers;
}

std::optional<duration> link_table::round_trip(std::uint64_t one, std::uint64_t other) const {
  std::optional<duration> shortest;
  for (const link_quality* link :
       {find_link(report_of(one), other), find_link(report_of(other), one)})
    if (link != nullptr && link->round_trip_ns > 0)
      shortest = std::min(shortest.value_or(duration::max()), duration(link->round_trip_ns));
  return shortest;
}

std::optional<double> link_table::bytes_per_s(std::uint64_t from, std::uint64_t to) const {
  const link_quality* link = find_link(report_of(from), to);
  if (link == nullptr || link->bytes_per_s == 0)
    return std::nullopt;
  return static_cast<double>(link->bytes_per_s);
}

} // namespace troupe
