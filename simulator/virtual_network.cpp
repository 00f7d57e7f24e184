#include "simulator/virtual_network.hpp"

#include "actors/hosting.hpp"
#include "actors/link/frames.hpp"
#include "simulator/virtual_world.hpp"

#include <caf/send.hpp>

#include <set>

namespace troupe {

/// The network's state, shared with the wires and the world's events, which may outlast it.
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
    /// The frame; unset for the end of the connection.
    std::optional<std::string> frame;
  };

  fabric(virtual_world& host, const scenario_link& limits) : world(host), line(limits) {}

  template <class Message>
  static bool holds(const std::string& bytes) {
    static const char index = encode_frame(Message{}).front();
    return bytes.starts_with(index);
  }

  [[nodiscard]] bool is_cut(const std::string& one, const std::string& other) const {
    return !cuts.empty() && (cuts.contains({one, ""}) || cuts.contains({other, ""}) ||
                             cuts.contains({one, other}) || cuts.contains({other, one}));
  }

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
      if (!other || is_cut(from, to)) {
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

  void carry(connection_id id, std::optional<std::string> bytes, std::size_t padding = 0) {
    const auto found = ends.find(id);
    if (found == ends.end())
      return;
    end& sender = found->second;
    sender.sent_by = std::max(sender.sent_by, world.now());
    if (bytes && line.bytes_per_s)
      sender.sent_by +=
          from_seconds(static_cast<double>(bytes->size() + padding) / *line.bytes_per_s);
    post(sender.sent_by, {sender.endpoint, id ^ 1, std::move(bytes)});
  }

  void post(instant leaves, parcel sent) {
    happen(leaves + line.delay,
           [this, carried = std::move(sent)]() mutable { deliver(std::move(carried)); });
  }

  void deliver(parcel sent) {
    const auto to = ends.find(sent.to);
    if (to == ends.end())
      return;
    if (is_cut(sent.from, to->second.endpoint))
      held.push_back(std::move(sent));
    else if (sent.frame && (holds<record_news>(*sent.frame) || holds<link_report>(*sent.frame)) &&
             spared.contains(to->second.endpoint))
      caf::anon_send(to->second.link, frame_received{sent.to, sign_of_life});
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
  /// The pairs of nodes that are cut apart, where an empty second means all others.
  std::multiset<std::pair<std::string, std::string>> cuts;
  std::vector<parcel> held;
  std::set<std::string> spared;
  std::string sign_of_life = encode_frame(heartbeat{});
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
            [this](send_frame& frame) {
              fabric_->carry(frame.connection, std::move(frame.bytes), frame.padding);
            },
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

void virtual_network::cut_off(const std::string& endpoint, const std::string& other) {
  fabric_->cuts.emplace(endpoint, other);
}

void virtual_network::heal(const std::string& endpoint, const std::string& other) {
  fabric_->cuts.extract({endpoint, other});
  for (fabric::parcel& sent : std::exchange(fabric_->held, {}))
    fabric_->deliver(std::move(sent));
}

void virtual_network::spare_records(const std::string& endpoint) {
  fabric_->spared.insert(endpoint);
}

void virtual_network::unplug(const std::string& endpoint) {
  fabric_->unplug(endpoint, fabric_->listening[endpoint]);
}

} // namespace troupe
