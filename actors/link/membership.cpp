#include "actors/link/membership.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr duration longest_redial = 5s;
constexpr std::ptrdiff_t most_dials = 3;
constexpr duration usual_dial = 1s;
/// A firewall forgets a connection that is idle for some minutes.
constexpr duration keep_alive_period = 30s;
constexpr std::size_t most_lost_members = 256;
/// Outlasts the longest redial, so that a lasting problem is logged once.
constexpr duration problem_lifetime = 20s;

bool is_loopback(std::string_view place) {
  return place.starts_with("127.") || place.starts_with("[::1]") || place.starts_with("localhost:");
}

/// A peer's text goes into logs, where it must stay on its line.
std::string printable(std::string text) {
  text.resize(std::min<std::size_t>(text.size(), 300));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

} // namespace

void membership::set_targets(const std::vector<std::string>& endpoints, instant now) {
  std::erase_if(targets_,
                [&](const auto& each) { return std::ranges::count(endpoints, each.first) == 0; });
  for (const std::string& endpoint : endpoints)
    targets_[endpoint].named = true;
  has_targets_ = decisions_.changed = true;
  dial_due(now);
}

/// Nodes that come back on new addresses would otherwise lengthen the list without end.
void membership::forget_longest_lost() {
  std::vector<std::pair<instant, std::string>> lost;
  for (const auto& [endpoint, state] : targets_)
    if (state.failing_since && !state.named)
      lost.emplace_back(*state.failing_since, endpoint);
  if (lost.size() > most_lost_members)
    targets_.erase(std::ranges::min(lost).second);
}

bool membership::is_connected(const target& known) const {
  return known.node && (known.node == node_ || peers_.contains(*known.node));
}

/// Whether this node has dialled the only connection to a peer, at that endpoint.
bool membership::lacks_second(const std::string& endpoint, const target& known) const {
  const auto found = known.node ? peers_.find(*known.node) : peers_.end();
  return found != peers_.end() && !found->second.bulk &&
         connections_.at(found->second.sending).dialled == endpoint;
}

/// Handshakes cost CPU at both ends, so nodes that start together dial a few at a time. A dial that
/// hangs soon stops counting. Addresses that have failed go late, and second connections last.
void membership::dial_due(instant now) {
  auto under_way = std::ranges::count_if(targets_, [now](const auto& each) {
    return each.second.dialling && now < each.second.next_dial;
  });
  const auto dial = [&](const std::string& endpoint, target& state) {
    if (under_way++ >= most_dials)
      return;
    state.dialling = true;
    state.next_dial = now + usual_dial;
    decisions_.dials.push_back(endpoint);
  };
  for (const bool failed_before : {false, true})
    for (auto& [endpoint, state] : targets_) {
      if (state.failing_since.has_value() != failed_before || state.dialling ||
          now < state.next_dial || is_connected(state))
        continue;
      const auto advertiser = std::ranges::find(
          peers_, endpoint, [](const auto& each) -> auto& { return each.second.hello.endpoint; });
      if (advertiser != peers_.end())
        state = {.node = advertiser->first, .named = state.named};
      else
        dial(endpoint, state);
    }
  for (auto& [endpoint, state] : targets_)
    if (!state.dialling && now >= state.next_dial && lacks_second(endpoint, state))
      dial(endpoint, state);
}

void membership::open(const connection_opened& opened, instant now) {
  connections_[opened.connection] = {opened.dialled, opened.remote_host, now};
}

void membership::greet(connection_id id, node_hello hello, instant now) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || found->second.node)
    return;
  connection& greeted = found->second;
  greeted.node = hello.node;
  if (const auto dialled = targets_.find(greeted.dialled); dialled != targets_.end()) {
    decisions_.changed |= !dialled->second.node;
    dialled->second = {
        .node = hello.node, .next_dial = now + tick_period, .named = dialled->second.named};
  }
  if (hello.node == node_) {        // A list of members may name this node too.
    if (!greeted.dialled.empty()) { // The other end must first hear who answered.
      decisions_.hang_ups.push_back(id);
      connections_.erase(found);
    }
    return;
  }
  hello.name = printable(std::move(hello.name));
  hello.endpoint = printable(hello.endpoint.starts_with(':') ? greeted.remote_host + hello.endpoint
                                                             : hello.endpoint);
  for (const std::string& place : {greeted.dialled, hello.endpoint})
    decisions_.changed |= problems_.erase(place) > 0;
  if (const auto [known, is_new] = peers_.try_emplace(hello.node, peer{hello, id, now, now});
      !is_new) {
    known->second.bulk = known->second.bulk.value_or(id);
    return;
  }
  decisions_.joined.push_back(hello);
  decisions_.changed = true;
  if (!gossip_)
    return;
  targets_.try_emplace(hello.endpoint, target{hello.node});
  introductions others;
  for (const auto& [node, other] : peers_)
    if (node != hello.node)
      others.endpoints.push_back(other.hello.endpoint);
  decisions_.introduce.emplace_back(id, std::move(others));
}

void membership::meet(connection_id id, const introductions& others, instant now) {
  if (!gossip_)
    return;
  // Another machine's loopback is not this one's.
  const bool same_machine = is_loopback(connections_.at(id).remote_host);
  for (const std::string& endpoint : others.endpoints)
    if (same_machine || !is_loopback(endpoint)) {
      decisions_.changed |= !targets_.contains(endpoint);
      if (target& known = targets_[endpoint]; !known.dialling)
        known.next_dial = now;
    }
  dial_due(now);
}

std::optional<std::uint64_t> membership::hear(connection_id id, instant now) {
  const auto found = connections_.find(id);
  const auto sender = found != connections_.end() && found->second.node
                          ? peers_.find(*found->second.node)
                          : peers_.end();
  if (sender == peers_.end())
    return std::nullopt;
  sender->second.last_heard = now;
  return sender->first;
}

void membership::close(connection_id id, const std::string& reason, instant now) {
  const auto found = connections_.find(id);
  if (found == connections_.end())
    return;
  if (found->second.node && found->second.node != node_) {
    lose(*found->second.node, reason);
    return;
  }
  const connection ended = std::move(connections_.extract(found).mapped());
  decisions_.hang_ups.push_back(id);
  if (!ended.dialled.empty())
    fail_dial({ended.dialled, reason}, now);
}

void membership::refuse(connection_id id, const std::string& reason, instant now) {
  if (const auto found = connections_.find(id);
      found != connections_.end() && !found->second.node && found->second.dialled.empty()) {
    const std::string& host = found->second.remote_host;
    note_problem(host, fmt::format("refused {}: {}", host, reason), now);
  }
  close(id, reason, now);
}

void membership::lose(std::uint64_t node, const std::string& reason) {
  std::erase_if(connections_, [&](const auto& each) {
    if (each.second.node == node)
      decisions_.hang_ups.push_back(each.first);
    return each.second.node == node;
  });
  const node_hello lost = peers_.extract(node).mapped().hello;
  for (auto& [endpoint, known] : targets_)
    if (known.node == node)
      known.lost_name = lost.name;
  decisions_.lost.emplace_back(lost, reason);
  decisions_.changed = true;
}

void membership::fail_dial(const dial_failed& failure, instant now) {
  const auto found = targets_.find(failure.endpoint);
  if (found == targets_.end())
    return;
  target& failed = found->second;
  failed.dialling = false;
  failed.failing_since = failed.failing_since.value_or(now);
  failed.next_dial = now + std::min((now - *failed.failing_since) / 10, longest_redial);
  if (is_connected(failed))
    return;
  const std::string who = failed.lost_name.empty() ? "" : " (" + failed.lost_name + ")";
  forget_longest_lost();
  note_problem(
      failure.endpoint,
      printable(fmt::format("cannot join {}{}: {}", failure.endpoint, who, failure.reason)), now);
}

void membership::note_problem(const std::string& place, std::string text, instant now) {
  problem& noted = problems_[place];
  if (noted.text != text) {
    decisions_.new_problems.push_back(text);
    decisions_.changed = true;
  }
  noted = {std::move(text), now + problem_lifetime};
}

void membership::tick(instant now) {
  std::vector<connection_id> silent;
  for (const auto& [id, each] : connections_)
    if (!each.node && now >= each.opened + silence_limit)
      silent.push_back(id);
  for (auto& [node, each] : peers_) {
    if (now >= each.last_heard + silence_limit)
      silent.push_back(each.sending);
    else if (now >= each.last_sent + heartbeat_period)
      decisions_.heartbeats.push_back(*route_to(node, now));
    if (each.bulk && now >= each.next_keep_alive) {
      each.next_keep_alive = now + keep_alive_period;
      decisions_.heartbeats.push_back(*each.bulk);
    }
  }
  for (const connection_id id : silent)
    close(id, fmt::format("it was silent for {}", format_duration(silence_limit)), now);
  decisions_.changed |=
      std::erase_if(problems_, [now](const auto& each) { return each.second.expiry <= now; }) > 0;
  dial_due(now);
}

std::optional<connection_id> membership::route_to(std::uint64_t node, instant now) {
  const auto found = peers_.find(node);
  if (found == peers_.end())
    return std::nullopt;
  found->second.last_sent = now;
  return found->second.sending;
}

std::vector<connection_id> membership::route_to_all(instant now) {
  std::vector<connection_id> routes;
  routes.reserve(peers_.size());
  for (const auto& [node, each] : peers_)
    routes.push_back(*route_to(node, now));
  return routes;
}

connection_id membership::bulk_route_to(std::uint64_t node) const {
  const peer& other = peers_.at(node);
  return other.bulk.value_or(other.sending);
}

peer_list membership::peers() const {
  peer_list list{.has_targets = gossip_ || has_targets_, .gossip = gossip_};
  for (const auto& [node, each] : peers_)
    list.connected.push_back(each.hello);
  for (const auto& [place, each] : problems_)
    list.problems.push_back(each.text);
  for (const auto& [endpoint, known] : targets_)
    if (!known.node && std::ranges::count(list.connected, endpoint, &node_hello::endpoint) == 0)
      list.unreached.push_back(endpoint);
  return list;
}

membership_decisions membership::take_decisions() {
  return std::exchange(decisions_, {});
}

} // namespace troupe
