#pragma once

#include "actors/hosting.hpp"
#include "tests/actors/virtual_node.hpp"

namespace troupe::test {

/// Connections between virtual nodes. As over TCP, what a cut holds up arrives once it heals.
struct virtual_network {
  struct end {
    std::string endpoint;
    wire_listener link;
  };

  /// The two ends of a connection have ids 2n and 2n + 1.
  std::map<connection_id, end> ends;
  connection_id next_id = 2;
  std::map<std::string, wire_listener> listening;
  std::set<std::string> cut_off;
  std::vector<std::function<void()>> held;

  /// To the other end of `from`, which is at `endpoint`.
  template <class Message>
  void carry(const std::string& endpoint, connection_id from, Message message) {
    const auto to = ends.find(from ^ 1);
    if (to == ends.end())
      return;
    if (cut_off.contains(endpoint) || cut_off.contains(to->second.endpoint))
      held.emplace_back([=, this] { carry(endpoint, from, message); });
    else
      caf::anon_send(to->second.link, std::move(message));
  }

  void close(connection_id id) {
    if (const auto closed = ends.extract(id))
      carry(closed.mapped().endpoint, id, connection_closed{id ^ 1, "closed"});
  }

  void heal() {
    cut_off.clear();
    for (const auto& deliver : std::exchange(held, {}))
      deliver();
  }
};

struct virtual_wire {
  using handle = wire_actor;
  static constexpr const char* name = "wire";

  virtual_wire(handle::pointer actor, std::shared_ptr<virtual_network> shared, std::string at,
               wire_listener owner)
      : self(actor), network(std::move(shared)), endpoint(std::move(at)), link(std::move(owner)) {}

  virtual_wire(const virtual_wire&) = delete;
  virtual_wire& operator=(const virtual_wire&) = delete;

  /// It ends with its link, which holds its only handle.
  ~virtual_wire() {
    if (network->listening[endpoint] == link)
      network->listening[endpoint] = nullptr;
    for (const auto& [id, each] : std::map(network->ends))
      if (each.link == link)
        network->close(id);
  }

  handle::behavior_type make_behavior() {
    network->listening[endpoint] = link;
    return {[this](const dial& call) { connect(call.endpoint); },
            [this](const send_frame& frame) {
              if (network->ends.contains(frame.connection))
                network->carry(endpoint, frame.connection,
                               frame_received{frame.connection ^ 1, frame.bytes});
            },
            [this](hang_up order) { network->close(order.connection); }};
  }

  void connect(const std::string& to) {
    const wire_listener& other = network->listening[to];
    if (!other || network->cut_off.contains(to) || network->cut_off.contains(endpoint)) {
      self->send(link, dial_failed{to, "no answer"});
      return;
    }
    const connection_id id = std::exchange(network->next_id, network->next_id + 2);
    network->ends[id] = {endpoint, link};
    network->ends[id + 1] = {to, other};
    self->send(link, connection_opened{id, to, to});
    self->send(other, connection_opened{id + 1, "", endpoint});
  }

  handle::pointer self;
  std::shared_ptr<virtual_network> network;
  std::string endpoint;
  wire_listener link;
};

/// Nodes by name, which is also their endpoint.
struct virtual_cluster {
  struct options {
    std::vector<std::string> seeds;
    /// With none, the node is a front door.
    std::vector<engine_maker> devices;
    const char* fingerprint = "scripted";
    duration drain_timeout = std::chrono::seconds(30);
  };

  virtual_cluster() = default;
  virtual_cluster(const virtual_cluster&) = delete;
  virtual_cluster& operator=(const virtual_cluster&) = delete;

  ~virtual_cluster() {
    nodes.clear();
    *network = {};
  }

  virtual_node& start(const std::string& name, const options& how) {
    nodes.erase(name);
    node_plan plan{name, ++incarnations * 1000,
                   std::vector<std::string>(how.devices.empty() ? 0 : 1, "m")};
    plan.admission.request_timeout = std::chrono::seconds(20);
    plan.drain_timeout = how.drain_timeout;
    plan.cluster = {name, how.seeds, true,
                    [name, shared = network](caf::actor_system& system, wire_listener link) {
                      return spawn_hosted<virtual_wire>(system, shared, name, std::move(link));
                    }};
    virtual_node& node = nodes.try_emplace(name, world, std::move(plan)).first->second;
    node.deploy(how.devices, how.fingerprint);
    return node;
  }

  virtual_world world;
  std::shared_ptr<virtual_network> network = std::make_shared<virtual_network>();
  std::map<std::string, virtual_node> nodes;
  std::uint64_t incarnations = 0;
};

} // namespace troupe::test
