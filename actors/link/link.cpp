#include "actors/link/link.hpp"

#include "actors/hosting.hpp"
#include "actors/link/frames.hpp"
#include "actors/link/membership.hpp"
#include "actors/link/packet_cutting.hpp"

namespace troupe {
namespace {

class link {
public:
  using handle = link_actor;
  static constexpr const char* name = "link";

  link(handle::pointer self, node_hello hello, cluster_plan cluster)
      : self_(self), hello_(std::move(hello)), cluster_(std::move(cluster)),
        members_(hello_.node, cluster_.gossip) {}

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
          self_->monitor(dispatchers_[peer.at] = peer.dispatcher);
        },
        [this](orders& packet) { forward(std::move(packet), instances_, dispatchers_); },
        [this](step_report& packet) { forward(std::move(packet), dispatchers_, instances_); },
        [this](instance_traffic& packet) { forward(std::move(packet), instances_, instances_); },
        [this](record_news& news) { broadcast(std::move(news)); },
        [this](card_request& request) { send_to_node(std::move(request)); },
        [this](card_chunk& chunk) { send_to_node(std::move(chunk)); },
        [this](tick) {
          self_->delayed_send(self_, membership::tick_period, tick{});
          members_.tick(now());
          if (has_spans_)
            for (const connection_id connection : members_.due_for_echo(now()))
              send(connection, echo{now().time_since_epoch().count()});
          act();
        }};
  }

private:
  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void rewire(const wiring& current) {
    registry_ = current.registry;
    catalog_ = current.catalog;
    has_spans_ = current.has_spans;
    if (std::exchange(updater_, current.updater) != current.updater)
      self_->send(updater_, members_.peers());
    if (cluster_.spawn_wire && !wire_) {
      wire_ = cluster_.spawn_wire(self_->system(), handle(self_));
      self_->monitor(wire_);
      self_->send(self_, tick{});
      members_.set_targets(cluster_.seeds, now());
    }
    act();
  }

  void send(connection_id connection, frame message) {
    self_->send(wire_, send_frame{connection, encode_frame(std::move(message))});
  }

  template <class Message>
  void send_to_node(Message message) {
    if (const auto connection = members_.route_to(message.to, now()))
      send(*connection, std::move(message));
  }

  void broadcast(frame message) {
    const std::vector<connection_id> connections = members_.route_to_all(now());
    const std::string bytes = connections.empty() ? "" : encode_frame(std::move(message));
    for (const connection_id connection : connections)
      self_->send(wire_, send_frame{connection, bytes});
  }

  /// Takes a packet one hop, whether it was made here or has come from another node.
  template <class Packet, class Receivers, class Senders>
  void forward(Packet packet, const Receivers& receivers, const Senders& senders) {
    if (const auto receiver = receivers.find(packet.to); receiver != receivers.end())
      self_->send(receiver->second, std::move(packet));
    else if (const auto onward = members_.route_to(packet.to.node, now()))
      for (Packet& piece : cut_for_wire(std::move(packet)))
        send(*onward, std::move(piece));
    else if (const auto sender = senders.find(packet.from); sender != senders.end())
      self_->send(sender->second, peer_lost{packet.to, true});
    else if (const auto back = members_.route_to(packet.from.node, now()))
      send(*back, farewell{packet.to, true});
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
    broadcast(farewell{gone});
  }

  void receive(const frame_received& received) {
    frame message;
    try {
      message = decode_frame(received.bytes);
    } catch (const std::exception& error) {
      members_.refuse(received.connection, error.what(), now());
      act();
      return;
    }
    if (auto* hello = std::get_if<node_hello>(&message))
      members_.greet(received.connection, std::move(*hello), now());
    else if (members_.hear(received.connection, now()))
      std::visit([&](auto& content) { take(received.connection, content); }, message);
    act();
  }

  template <class Message>
  void take(connection_id connection, Message& message) {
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
      take_echo(connection, message);
    else if constexpr (std::is_same_v<Message, record_news>)
      self_->send(registry_, std::move(message));
    else if constexpr (std::is_same_v<Message, card_request> || std::is_same_v<Message, card_chunk>)
      self_->send(catalog_, std::move(message));
  }

  void take_echo(connection_id connection, echo heard) {
    if (heard.answer)
      members_.note_round_trip(connection, now().time_since_epoch() - duration(heard.asked_ns));
    else
      send(connection, echo{heard.asked_ns, true});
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
    for (const node_hello& peer : decided.joined)
      spdlog::info("connected to {} at {}", peer.name, peer.endpoint);
    for (const auto& [peer, reason] : decided.lost) {
      spdlog::warn("lost {} at {}: {}", peer.name, peer.endpoint, reason);
      report_loss({{peer.node, 0}});
    }
    for (const std::string& problem : decided.new_problems)
      spdlog::warn("{}", problem);
  }

  handle::pointer self_;
  node_hello hello_;
  cluster_plan cluster_;
  membership members_;
  bool has_spans_ = false;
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
