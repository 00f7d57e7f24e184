#include "api/coming_models.hpp"

#include "messages/service_records.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {

void coming_models::update(node_hello own, peer_list peers, link_table links,
                           std::vector<node_outlook> outlooks, instant now) {
  own_ = std::move(own);
  peers_ = std::move(peers);
  links_ = std::move(links);
  outlooks_ = std::move(outlooks);
  now_ = now;
  started_ = started_.value_or(now);
  std::map<std::string, instant> earlier = std::exchange(unreached_since_, {});
  for (const std::string& endpoint : peers_.unreached)
    unreached_since_[endpoint] = earlier.try_emplace(endpoint, now).first->second;
}

const node_hello* coming_models::find_node(std::uint64_t node) const {
  if (node == own_.node)
    return &own_;
  const auto found = std::ranges::find(peers_.connected, node, &node_hello::node);
  return found != peers_.connected.end() ? &*found : nullptr;
}

std::string coming_models::name_of(std::uint64_t node) const {
  const node_hello* found = find_node(node);
  return found != nullptr ? found->name : "another node";
}

std::optional<std::string> coming_models::loader_of(std::string_view service) const {
  for (const node_outlook& outlook : outlooks_)
    for (const loading_service& loading : outlook.loading)
      if (loading.name == service)
        return name_of(outlook.node);
  return std::nullopt;
}

std::string coming_models::why_unsure() const {
  if (!peers_.has_targets && started_ && now_ < *started_ + member_patience)
    return peers_.gossip ? "this node is still starting" : "etcd has not yet named the other nodes";
  // etcd names a node only while it lives, whereas a list of members may be out of date.
  for (const auto& [endpoint, since] : unreached_since_)
    if (!peers_.gossip || now_ < since + member_patience)
      return fmt::format("this node has not yet reached the member at {}", endpoint);
  for (const node_outlook& outlook : outlooks_)
    if (outlook.awaits_engines)
      return fmt::format("an upstream engine of {} has not yet listed its models",
                         name_of(outlook.node));
  const auto is_stranger = [this](std::uint64_t node) { return find_node(node) == nullptr; };
  for (const node_hello& peer : peers_.connected) {
    if (std::ranges::count(outlooks_, peer.node, &node_outlook::node) == 0)
      return fmt::format("{} has not yet said what it serves", peer.name);
    if (peers_.gossip && std::ranges::any_of(links_.peers_of(peer.node), is_stranger))
      return fmt::format("{} is connected to a member that this node cannot reach", peer.name);
  }
  return "";
}

std::vector<instance_record> coming_models::loading_elsewhere() const {
  std::vector<instance_record> records;
  for (const node_outlook& outlook : outlooks_) {
    if (outlook.node == own_.node)
      continue;
    for (const auto& [service, devices] : outlook.loading) {
      if (devices.empty())
        records.push_back(loading_record(outlook.node, name_of(outlook.node), service, ""));
      for (const std::string& device : devices)
        records.push_back(loading_record(outlook.node, name_of(outlook.node), service, device));
    }
  }
  return records;
}

} // namespace troupe
