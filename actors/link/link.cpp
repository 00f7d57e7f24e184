#include "actors/link/link.hpp"

#include "actors/hosting.hpp"
#include "actors/link/channel.hpp"
#include "actors/link/link_survey.hpp"
#include "actors/link/membership.hpp"

namespace troupe {
namespace {

/// TCP's own retries can take half of this, after a cut that was too short to lose the peer.
constexpr duration longest_standstill = std::chrono::seconds(15);

class link {
public:
  using handle = link_actor;
  static constexpr const char* name = "link";

  link(handle::pointer self, node_hello hello, cluster_plan cluster)
      : self_(self), hello_(std::move(hello)), cluster_(std::move(cluster)),
        members_(hello_.node, cluster_.gossip), survey_(hello_.node) {}

  handle::behavior_type make_behavior() {
    self_->set_down_handler([this](const caf::down_msg& down) {
      if (wire_ && down.source == wire_.address())
        self_->quit(make_failure("its wire ended: " + describe_exit(down.reason)));
      detach(down.source, instances_);
      detach(down.source, dispatchers_);
    });
    return {
        [this](const connection_opened& opened) {
          members_.open(opened, now());
          send(opened.connection, hello_);
        },
        [this](const frame_received& received) { receive(received); },
        [this](const connection_closed& closed) {
          members_.close(closed.connection, closed.reason, now());
          act();
        },
        [this](const dial_failed& failure) {
          members_.fail_dial(failure, now());
          act();
        },
        [this](const wiring& current) { rewire(current); },
        [this](const endpoint_list& discovered) {
          members_.set_targets(discovered.endpoints, now());
          act();
        },
        [this](const attach_instance& peer) {
          self_->monitor(instances_[peer.at] = peer.instance);
        },
        [this](const attach_dispatcher& peer) {
          if (peer.dispatcher)
            self_->monitor(dispatchers_[peer.at] = peer.dispatcher);
          else // It is idle and about to end, which nobody need hear of.
            dispatchers_.erase(peer.at);
        },
        [this](orders& packet) { forward(std::move(packet), instances_, dispatchers_); },
        [this](step_report& packet) { forward(std::move(packet), dispatchers_, instances_); },
        [this](instance_traffic& packet) { forward(std::move(packet), instances_, instances_); },
        [this](record_news& news) { broadcast(std::move(news)); },
        [this](card_request& request) { send_to_node(request.to, std::move(request)); },
        [this](card_reply& reply) { send_to_node(reply.to, std::move(reply)); },
        [this](drain) {
          is_draining_ = true;
          act();
        },
        [this](survey) {
          link_backlog total;
          for (const auto& [node, each] : peers_)
            total.bytes += each.packets.queued_bytes();
          return total;
        },
        [this](tick) {
          self_->delayed_send(self_, membership::tick_period, tick{});
          members_.tick(now());
          act();
          for (const auto& [node, each] : peers_)
            if (each.packets.window().stood_still(now()) > longest_standstill)
              members_.close(each.bulk_connection, "its bulk data stood still", now());
          act();
          survey_links();
        }};
  }

private:
  struct peer_state {
    channel packets;
    /// It changes only while no parcel is on its way.
    connection_id bulk_connection = 0;
    std::uint64_t samples_noted = 0;
    /// Whether it has sent more than its hello, and so has had this node's.
    bool is_mutual = false;
  };

  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void rewire(const wiring& current) {
    registry_ = current.registry;
    catalog_ = current.catalog;
    node_ = current.node;
    survey_.set_sends_bulk(current.sends_bulk);
    if (cluster_.spawn_wire && !wire_) {
      wire_ = cluster_.spawn_wire(self_->system(), handle(self_));
      self_->monitor(wire_);
      self_->send(self_, tick{});
      if (cluster_.gossip)
        members_.set_targets(cluster_.seeds, now());
    }
    if (std::exchange(updater_, current.updater) != current.updater) {
      self_->send(updater_, members_.peers());
      self_->send(updater_, links_);
    }
    act();
  }

  void send(connection_id connection, frame message) {
    self_->send(wire_, send_frame{connection, encode_frame(std::move(message))});
  }

  /// Lets `use` add to a connected node's channel, and sends what is then due.
  template <class Use>
  void with_channel(std::uint64_t node, Use use) {
    peer_state& other = peers_.at(node);
    if (other.packets.idle())
      other.bulk_connection = members_.bulk_route_to(node);
    other.packets.advance(now());
    use(other.packets);
    for (outgoing_frame& due : other.packets.take_output(now()))
      self_->send(wire_,
                  send_frame{due.is_bulk ? other.bulk_connection : *members_.route_to(node, now()),
                             std::move(due.bytes), due.padding});
  }

  /// Drops the message unless that node is connected.
  template <class Message>
  void send_to_node(std::uint64_t node, Message&& message) {
    if (peers_.contains(node))
      with_channel(node, [&](channel& to) { to.send(std::forward<Message>(message)); });
  }

  void broadcast(frame message) {
    const std::vector<connection_id> connections = members_.route_to_all(now());
    const std::string bytes = connections.empty() ? "" : encode_frame(std::move(message));
    for (const connection_id connection : connections)
      self_->send(wire_, send_frame{connection, bytes});
  }

  /// Work can reach an instance through a third node. If that node has yet to hear of this one, it
  /// drops the work as a lost dispatcher's, and nobody is told. So orders bounce until it has.
  template <class Packet>
  [[nodiscard]] bool can_take(std::uint64_t node) const {
    const auto found = peers_.find(node);
    return found != peers_.end() && (found->second.is_mutual || !std::is_same_v<Packet, orders>);
  }

  /// Takes a packet one hop, whether it was made here or has come from another node.
  template <class Packet, class Receivers, class Senders>
  void forward(Packet packet, const Receivers& receivers, const Senders& senders) {
    if (const auto receiver = receivers.find(packet.to); receiver != receivers.end())
      self_->send(receiver->second, std::move(packet));
    else if (const std::uint64_t onward = packet.to.node; can_take<Packet>(onward))
      send_to_node(onward, std::move(packet));
    else if (const auto sender = senders.find(packet.from); sender != senders.end())
      self_->send(sender->second, peer_lost{packet.to, true});
    else
      send_to_node(packet.from.node, farewell{packet.to, true});
  }

  void report_loss(const peer_lost& loss) {
    for (const auto& [at, instance] : instances_)
      self_->send(instance, loss);
    for (const auto& [at, dispatcher] : dispatchers_)
      self_->send(dispatcher, loss);
  }

  template <class Peers>
  void detach(const caf::actor_addr& ended, Peers& peers) {
    const auto found =
        std::ranges::find(peers, ended, [](const auto& peer) { return peer.second.address(); });
    if (found == peers.end())
      return;
    const address gone = peers.extract(found).key();
    report_loss({gone});
    for (const auto& [node, each] : peers_)
      send_to_node(node, farewell{gone});
  }

  void receive(const frame_received& received) {
    std::optional<std::uint64_t> sender;
    std::vector<frame> due;
    try {
      frame message = decode_frame(received.bytes);
      if (auto* hello = std::get_if<node_hello>(&message))
        members_.greet(received.connection, std::move(*hello), now());
      else
        sender = members_.hear(received.connection, now());
      if (sender) {
        peers_.at(*sender).is_mutual = true;
        with_channel(*sender,
                     [&](channel& from) { due = from.receive(std::move(message), now()); });
      }
    } catch (const std::exception& error) {
      members_.refuse(received.connection, error.what(), now());
    }
    for (frame& message : due)
      std::visit([&](auto& content) { take(received.connection, *sender, content); }, message);
    act();
  }

  template <class Message>
  void take(connection_id connection, std::uint64_t sender, Message& message) {
    if constexpr (std::is_same_v<Message, introductions>)
      members_.meet(connection, message, now());
    else if constexpr (std::is_same_v<Message, farewell>)
      report_loss({message.actor, message.bounced});
    else if constexpr (std::is_same_v<Message, orders>)
      forward(std::move(message), instances_, dispatchers_);
    else if constexpr (std::is_same_v<Message, step_report>)
      forward(std::move(message), dispatchers_, instances_);
    else if constexpr (std::is_same_v<Message, instance_traffic>)
      forward(std::move(message), instances_, instances_);
    else if constexpr (std::is_same_v<Message, echo>)
      take_echo(sender, message);
    else if constexpr (std::is_same_v<Message, link_report>)
      survey_.take_report(sender, std::move(message));
    else if constexpr (std::is_same_v<Message, record_news>)
      self_->send(registry_, std::move(message));
    else if constexpr (std::is_same_v<Message, card_request> || std::is_same_v<Message, card_reply>)
      self_->send(catalog_, std::move(message));
  }

  void take_echo(std::uint64_t sender, echo heard) {
    channel& packets = peers_.at(sender).packets;
    if (heard.answer)
      packets.set_round_trip(survey_.note_round_trip(
          sender, now().time_since_epoch() - duration(heard.asked_ns), packets.is_loaded(now())));
    else
      send(*members_.route_to(sender, now()), echo{heard.asked_ns, true});
  }

  void survey_links() {
    for (auto& [node, each] : peers_)
      if (const bandwidth_meter& meter = each.packets.window().meter();
          std::exchange(each.samples_noted, meter.samples_taken()) != meter.samples_taken())
        survey_.note_bandwidth(node, *meter.bytes_per_s(), now());
    survey_decisions decided = survey_.review(now());
    for (const std::uint64_t node : decided.echoes)
      send(*members_.route_to(node, now()), echo{now().time_since_epoch().count()});
    if (decided.probe)
      with_channel(*decided.probe, [](channel& to) { to.probe(); });
    if (decided.report)
      broadcast(std::move(*decided.report));
    if (decided.table)
      self_->send(updater_, links_ = std::move(*decided.table));
  }

  void act() {
    membership_decisions decided = members_.take_decisions();
    for (const connection_id connection : decided.hang_ups)
      self_->send(wire_, hang_up{connection});
    for (std::string& endpoint : decided.dials)
      self_->send(wire_, dial{std::move(endpoint)});
    for (const connection_id connection : decided.heartbeats)
      send(connection, heartbeat{});
    for (auto& [connection, others] : decided.introduce)
      send(connection, std::move(others));
    if (decided.changed)
      self_->send(updater_, members_.peers());
    for (const node_hello& other : decided.joined) {
      spdlog::info("connected to {} at {}", other.name, other.endpoint);
      peers_.try_emplace(other.node);
      survey_.add_peer(other.node, now());
      // A window needs the round trip before its first receipt.
      send(*members_.route_to(other.node, now()), echo{now().time_since_epoch().count()});
    }
    for (const auto& [other, reason] : decided.lost) {
      spdlog::warn("lost {} at {}: {}", other.name, other.endpoint, reason);
      peers_.erase(other.node);
      survey_.remove_peer(other.node);
      report_loss({{other.node, 0}});
    }
    if (!decided.lost.empty())
      survey_links();
    if (is_draining_ &&
        std::ranges::all_of(peers_, [](const auto& each) { return each.second.packets.idle(); })) {
      is_draining_ = false;
      self_->send(node_, drained{{hello_.node, 0}});
    }
    for (const std::string& problem : decided.new_problems)
      spdlog::warn("{}", problem);
  }

  handle::pointer self_;
  node_hello hello_;
  cluster_plan cluster_;
  membership members_;
  link_survey survey_;
  link_table links_;
  /// The nodes that `members_` is connected to.
  std::map<std::uint64_t, peer_state> peers_;
  /// Whether the node waits to hear that all has been delivered.
  bool is_draining_ = false;
  node_actor node_;
  wire_actor wire_;
  registry_actor registry_;
  catalog_actor catalog_;
  updater_actor updater_;
  std::map<address, instance_actor> instances_;
  std::map<address, dispatcher_actor> dispatchers_;
};

} // namespace

link_actor spawn_link(caf::actor_system& system, std::uint64_t node, const std::string& node_name,
                      const cluster_plan& cluster) {
  return spawn_hosted<link>(system, node_hello{node, node_name, cluster.endpoint}, cluster);
}

} // namespace troupe
