#include "actors/link/wire/wire.hpp"

#include "actors/hosting.hpp"
#include "actors/link/wire/framing.hpp"
#include "net/cluster/cluster_network.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/scribe.hpp>
#include <caf/io/typed_broker.hpp>
#include <caf/send.hpp>

#include <fcntl.h>
#include <sys/socket.h>

namespace troupe {

/// A connection from the network thread, which closes if nobody is left to take it.
struct peer_admitted {
  std::shared_ptr<net::peer_connection> peer;
  std::string dialled;
};

} // namespace troupe

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::peer_admitted)

namespace troupe {
namespace {

using wire_broker =
    wire_actor::extend_with<caf::io::connection_handler>::extend<takes<peer_admitted>>;

constexpr std::size_t read_bytes = 64 << 10;

net::cluster_network::connected deliver_to(wire_broker wire, std::string dialled) {
  return [to = std::move(wire), endpoint = std::move(dialled)](net::peer_connection peer) {
    caf::anon_send(
        to, peer_admitted{std::make_shared<net::peer_connection>(std::move(peer)), endpoint});
  };
}

class wire_state {
public:
  struct handle {
    using base = wire_broker::broker_base;
  };
  static constexpr const char* name = "wire";

  wire_state(handle::base* self, net::cluster_network* network, wire_listener link)
      : self_(self), network_(*network), link_(std::move(link)) {}

  wire_state(const wire_state&) = delete;
  wire_state& operator=(const wire_state&) = delete;

  ~wire_state() {
    while (!connections_.empty())
      close(connections_.begin()->first);
  }

  wire_broker::behavior_type make_behavior() {
    self_->monitor(link_);
    self_->set_down_handler([this](caf::down_msg&) { self_->quit(); });
    return {[this](const dial& order) { start_dialling(order.endpoint); },
            [this](const send_frame& frame) { write(frame); },
            [this](const hang_up& order) { close(order.connection); },
            [this](const caf::io::new_data_msg& data) { read(data); },
            [this](const caf::io::connection_closed_msg& closed) { closed_by_peer(closed.handle); },
            [this](const peer_admitted& admitted) { adopt(*admitted.peer, admitted.dialled); }};
  }

private:
  struct connection {
    caf::io::connection_handle scribe;
    /// The scribe's socket once more, for `cluster_network::retire`.
    net::descriptor socket;
    frame_reader reader;
  };

  void start_dialling(const std::string& endpoint) {
    network_.dial(endpoint, deliver_to(caf::actor_cast<wire_broker>(self_), endpoint),
                  [link = link_, endpoint](const std::string& reason) {
                    caf::anon_send(link, dial_failed{endpoint, reason});
                  });
  }

  void adopt(net::peer_connection& peer, const std::string& dialled) {
    const int duplicate = ::fcntl(peer.socket.get(), F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) {
      if (!dialled.empty())
        self_->send(link_, dial_failed{dialled, "this node has too many open files"});
      return;
    }
    const caf::io::connection_handle scribe = self_->add_scribe(duplicate);
    const connection_id id = ++last_id_;
    connections_.emplace(id, connection{scribe, std::move(peer.socket), {}});
    ids_.emplace(scribe, id);
    self_->configure_read(scribe, caf::io::receive_policy::at_most(read_bytes));
    self_->send(link_, connection_opened{id, dialled, peer.remote_host});
  }

  void read(const caf::io::new_data_msg& data) {
    const connection_id id = ids_.at(data.handle);
    frame_reader& reader = connections_.at(id).reader;
    std::string_view bytes(data.buf.data(), data.buf.size());
    while (auto frame = reader.next(bytes))
      self_->send(link_, frame_received{id, std::move(*frame)});
    if (reader.over_limit())
      lose(id, fmt::format("it sent a frame over the limit of {} MiB", max_frame_bytes >> 20));
  }

  void write(const send_frame& frame) {
    const auto found = connections_.find(frame.connection);
    if (found == connections_.end())
      return;
    const std::size_t size = frame.bytes.size() + frame.padding;
    if (size > max_frame_bytes) {
      lose(frame.connection,
           fmt::format("a frame for it is over the limit of {} MiB", max_frame_bytes >> 20));
      return;
    }
    const caf::io::connection_handle scribe = found->second.scribe;
    const auto header = frame_header(size);
    self_->write(scribe, header.size(), header.data());
    self_->write(scribe, frame.bytes.size(), frame.bytes.data());
    auto& unsent = self_->wr_buf(scribe);
    unsent.resize(unsent.size() + frame.padding);
    self_->flush(scribe);
  }

  void closed_by_peer(caf::io::connection_handle scribe) {
    const auto found = ids_.find(scribe);
    if (found == ids_.end())
      return;
    ::shutdown(connections_.at(found->second).socket.get(), SHUT_RDWR);
    lose(found->second, "the connection was closed");
  }

  void lose(connection_id id, std::string reason) {
    close(id);
    self_->send(link_, connection_closed{id, std::move(reason)});
  }

  /// CAF sends what is queued and then waits for the peer to close, for ever if that is frozen; and
  /// the actor system cannot end meanwhile. So the network cuts the socket when its time is up.
  void close(connection_id id) {
    auto closing = connections_.extract(id);
    if (closing.empty())
      return;
    ids_.erase(closing.mapped().scribe);
    // CAF 0.17 leaks a scribe that is opened and closed in one turn of its event loop, descriptor
    // and all, so this one is closed in the next.
    if (const caf::io::scribe_ptr scribe = self_->take(closing.mapped().scribe)) {
      scribe->set_parent(nullptr);
      self_->backend().post([scribe] { scribe->graceful_shutdown(); });
    }
    network_.retire(std::move(closing.mapped().socket));
  }

  handle::base* self_;
  net::cluster_network& network_;
  wire_listener link_;
  std::map<connection_id, connection> connections_;
  std::unordered_map<caf::io::connection_handle, connection_id> ids_;
  connection_id last_id_ = 0;
};

} // namespace

cluster_port::cluster_port(const cluster_settings& settings) {
  const net::cluster_address address = net::choose_cluster_address(settings);
  network_ = std::make_unique<net::cluster_network>(address, settings);
  endpoint_ = net::advertised_endpoint(settings, network_->bound());
  bound_ = network_->bound().text();
  seeds_ = address.seeds;
}

cluster_port::~cluster_port() = default;

wire_actor cluster_port::spawn_wire(caf::actor_system& system, wire_listener link) {
  caf::actor_config on_the_io_thread{&system.middleman().backend()};
  const wire_broker wire = system.spawn_class<hosted<wire_state>, caf::no_spawn_options>(
      on_the_io_thread, network_.get(), std::move(link));
  network_->accept(deliver_to(wire, {}));
  return wire;
}

void enable_wires(caf::actor_system_config& config) {
  config.load<caf::io::middleman>();
}

} // namespace troupe
