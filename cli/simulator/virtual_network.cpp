#include "cli/simulator/virtual_network.hpp"

#include "actors/hosting.hpp"
#include "cli/simulator/virtual_world.hpp"

#include <caf/send.hpp>

#include <set>

namespace troupe {

/// Shared with the wires and the world's events, either of which may outlast the network.
struct virtual_network::fabric : std::enable_shared_from_this<fabric> {
  struct end {
    std::string endpoint;
    wire_listener link;
    /// When its last frame has left.
    instant sent_by;
  };

  struct parcel {
    std::string from;
    connection_id to = 0;
    /// Unset for the end of the connection.
    std::optional<std::string> frame;
  };

  fabric(virtual_world& host, const scenario_link& limits) : world(host), line(limits) {}

  template <class Event>
  void happen(instant time, Event event) {
    if (line.delay == duration::zero() && !line.bytes_per_s)
      event();
    else
      world.at(time, [alive = shared_from_this(), later = std::move(event)]() mutable { later(); });
  }

  void dial(const std::string& from, const wire_listener& link, const std::string& to) {
    happen(world.now() + 2 * line.delay, [=, this] {
      if (listening[from] != link)
        return;
      const wire_listener& other = listening[to];
      if (!other || cuts.contains(from) || cuts.contains(to)) {
        caf::anon_send(link, dial_failed{to, "no answer"});
        return;
      }
      const connection_id id = std::exchange(next_id, next_id + 2);
      ends[id] = {from, link};
      ends[id + 1] = {to, other};
      caf::anon_send(link, connection_opened{id, to, to});
      caf::anon_send(other, connection_opened{id + 1, "", from});
    });
  }

  void carry(connection_id id, std::optional<std::string> frame) {
    const auto found = ends.find(id);
    if (found == ends.end())
      return;
    end& sender = found->second;
    sender.sent_by = std::max(sender.sent_by, world.now());
    if (frame && line.bytes_per_s)
      sender.sent_by += from_seconds(static_cast<double>(frame->size()) / *line.bytes_per_s);
    happen(sender.sent_by + line.delay,
           [this, sent = parcel{sender.endpoint, id ^ 1, std::move(frame)}]() mutable {
             deliver(std::move(sent));
           });
  }

  void deliver(parcel sent) {
    const auto to = ends.find(sent.to);
    if (to == ends.end())
      return;
    if (cuts.contains(sent.from) || cuts.contains(to->second.endpoint))
      held.push_back(std::move(sent));
    else if (sent.frame)
      caf::anon_send(to->second.link, frame_received{sent.to, std::move(*sent.frame)});
    else
      caf::anon_send(ends.extract(to).mapped().link, connection_closed{sent.to, "closed"});
  }

  void close(connection_id id) {
    carry(id, std::nullopt);
    ends.erase(id);
  }

  void unplug(const std::string& endpoint, const wire_listener& link) {
    for (const auto& [id, each] : std::map(ends))
      if (each.link == link)
        close(id);
    if (listening[endpoint] == link)
      listening[endpoint] = nullptr;
  }

  virtual_world& world;
  scenario_link line;
  /// The two ends of a connection have ids 2n and 2n + 1.
  std::map<connection_id, end> ends;
  connection_id next_id = 2;
  std::map<std::string, wire_listener> listening;
  std::multiset<std::string> cuts;
  std::vector<parcel> held;
};

namespace {

class virtual_wire {
public:
  using handle = wire_actor;
  static constexpr const char* name = "wire";

  virtual_wire(handle::pointer, std::shared_ptr<virtual_network::fabric> fabric,
               std::string endpoint, wire_listener link)
      : fabric_(std::move(fabric)), endpoint_(std::move(endpoint)), link_(std::move(link)) {
    fabric_->listening[endpoint_] = link_;
  }

  virtual_wire(const virtual_wire&) = delete;
  virtual_wire& operator=(const virtual_wire&) = delete;

  /// It ends with its link, which holds its only handle.
  ~virtual_wire() { fabric_->unplug(endpoint_, link_); } // NOLINT(bugprone-exception-escape)

  handle::behavior_type make_behavior() {
    return {[this](const dial& call) { fabric_->dial(endpoint_, link_, call.endpoint); },
            [this](send_frame& frame) { fabric_->carry(frame.connection, std::move(frame.bytes)); },
            [this](hang_up order) { fabric_->close(order.connection); }};
  }

private:
  std::shared_ptr<virtual_network::fabric> fabric_;
  std::string endpoint_;
  wire_listener link_;
};

} // namespace

virtual_network::virtual_network(virtual_world& world, const scenario_link& link)
    : fabric_(std::make_shared<fabric>(world, link)) {}

virtual_network::~virtual_network() {
  fabric_->ends.clear();
  fabric_->listening.clear();
}

cluster_plan virtual_network::join(const std::string& endpoint,
                                   std::vector<std::string> seeds) const {
  return {endpoint, std::move(seeds), true,
          [endpoint, shared = fabric_](caf::actor_system& system, wire_listener link) {
            return spawn_hosted<virtual_wire>(system, shared, endpoint, std::move(link));
          }};
}

void virtual_network::cut_off(const std::string& endpoint) {
  fabric_->cuts.insert(endpoint);
}

void virtual_network::heal(const std::string& endpoint) {
  fabric_->cuts.extract(endpoint);
  for (fabric::parcel& sent : std::exchange(fabric_->held, {}))
    fabric_->deliver(std::move(sent));
}

void virtual_network::unplug(const std::string& endpoint) {
  fabric_->unplug(endpoint, fabric_->listening[endpoint]);
}

} // namespace troupe
