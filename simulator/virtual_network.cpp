#include "simulator/virtual_network.hpp"

#include "actors/hosting.hpp"
#include "actors/link/frames.hpp"
#include "simulator/virtual_world.hpp"

#include <caf/send.hpp>

#include <random>
#include <set>

namespace troupe {

/// The network's state, shared with the wires and the world's events, which may outlast it.
struct virtual_network::fabric : std::enable_shared_from_this<fabric> {
  struct line {
    scenario_link limits;
    /// When its last frame has left.
    instant free_at;
    duration longest_wait{};
  };

  struct end {
    std::string endpoint;
    wire_listener link;
    line* outward = nullptr;
    /// When its last frame arrives.
    instant arrives_by;
  };

  struct parcel {
    std::string from;
    connection_id to = 0;
    /// The frame; unset for the end of the connection.
    std::optional<std::string> frame;
  };

  fabric(virtual_world& host, const scenario_link& limits)
      : world(host), usual(limits),
        takes_time(limits.delay > duration::zero() || limits.bytes_per_s) {}

  line& line_between(const std::string& from, const std::string& to) {
    return lines.try_emplace({from, to}, usual).first->second;
  }

  template <class Message>
  static bool holds(const std::string& bytes) {
    static const char index = encode_frame(Message{}).front();
    return bytes.starts_with(index);
  }

  [[nodiscard]] bool is_cut(const std::string& one, const std::string& other) const {
    return !cuts.empty() && (cuts.contains({one, ""}) || cuts.contains({other, ""}) ||
                             cuts.contains({one, other}) || cuts.contains({other, one}));
  }

  [[nodiscard]] bool is_spared(const std::string& endpoint, const std::string& bytes) const {
    if (!holds<record_news>(bytes) && !holds<link_report>(bytes))
      return false;
    const auto found = spared.find(endpoint);
    return found != spared.end() && (found->second || holds<record_news>(bytes));
  }

  template <class Event>
  void happen(instant time, Event event) {
    if (!takes_time)
      event();
    else
      world.at(time, [alive = shared_from_this(), later = std::move(event)]() mutable { later(); });
  }

  void dial(const std::string& from, const wire_listener& link, const std::string& to) {
    happen(world.now() + 2 * line_between(from, to).limits.delay, [=, this] {
      if (listening[from] != link)
        return;
      const wire_listener& other = listening[to];
      if (!other || is_cut(from, to)) {
        caf::anon_send(link, dial_failed{to, "no answer"});
        return;
      }
      const connection_id id = std::exchange(next_id, next_id + 2);
      ends[id] = {from, link, &line_between(from, to)};
      ends[id + 1] = {to, other, &line_between(to, from)};
      caf::anon_send(link, connection_opened{id, to, to});
      caf::anon_send(other, connection_opened{id + 1, "", from});
    });
  }

  void carry(connection_id id, std::optional<std::string> bytes, std::size_t padding = 0) {
    const auto found = ends.find(id);
    if (found == ends.end())
      return;
    end& sender = found->second;
    line& way = *sender.outward;
    way.free_at = std::max(way.free_at, world.now());
    way.longest_wait = std::max(way.longest_wait, way.free_at - world.now());
    if (bytes && way.limits.bytes_per_s)
      way.free_at +=
          from_seconds(static_cast<double>(bytes->size() + padding) / *way.limits.bytes_per_s);
    instant arrives = way.free_at + way.limits.delay;
    if (losses && (*losses)() % loss_odds == 0)
      arrives += 2 * way.limits.delay + retransmission_timeout;
    sender.arrives_by = std::max(sender.arrives_by, arrives);
    happen(sender.arrives_by,
           [this, sent = parcel{sender.endpoint, id ^ 1, std::move(bytes)}]() mutable {
             deliver(std::move(sent));
           });
  }

  void deliver(parcel sent) {
    const auto to = ends.find(sent.to);
    if (to == ends.end())
      return;
    if (is_cut(sent.from, to->second.endpoint))
      held.push_back(std::move(sent));
    else if (sent.frame && is_spared(to->second.endpoint, *sent.frame))
      caf::anon_send(to->second.link, frame_received{sent.to, sign_of_life});
    else if (sent.frame)
      caf::anon_send(to->second.link, frame_received{sent.to, std::move(*sent.frame)});
    else
      caf::anon_send(ends.extract(to).mapped().link, connection_closed{sent.to, "closed"});
  }

  void close(connection_id id) {
    carry(id, std::nullopt);
    if (const auto other = ends.find(id ^ 1); other != ends.end() && ends.contains(id))
      hang_ups += other->second.endpoint != ends.at(id).endpoint ? 1 : 0;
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
  scenario_link usual;
  /// Whether frames are events of the world. If not, they arrive at once.
  bool takes_time;
  std::map<std::pair<std::string, std::string>, line> lines;
  /// 0 if no segment is lost.
  std::uint32_t loss_odds = 0;
  std::optional<std::mt19937_64> losses;
  std::uint64_t hang_ups = 0;
  /// The two ends of a connection have ids 2n and 2n + 1.
  std::map<connection_id, end> ends;
  connection_id next_id = 2;
  std::map<std::string, wire_listener> listening;
  /// The pairs of nodes that are cut apart, where an empty second means all others.
  std::multiset<std::pair<std::string, std::string>> cuts;
  std::vector<parcel> held;
  /// The nodes that are spared records, and whether they are spared reports of links too.
  std::map<std::string, bool> spared;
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

void virtual_network::shape(const std::string& one, const std::string& other,
                            const scenario_link& limits) {
  fabric_->takes_time = true;
  fabric_->line_between(one, other).limits = fabric_->line_between(other, one).limits = limits;
}

void virtual_network::lose_segments(std::uint32_t odds, std::uint64_t seed) {
  fabric_->takes_time = true;
  fabric_->loss_odds = odds;
  fabric_->losses.emplace(seed);
}

std::vector<line_load> virtual_network::lines() const {
  std::vector<line_load> loads;
  loads.reserve(fabric_->lines.size());
  for (const auto& [between, each] : fabric_->lines)
    loads.push_back({between.first, between.second, each.limits, each.longest_wait});
  return loads;
}

std::uint64_t virtual_network::hang_ups() const {
  return fabric_->hang_ups;
}

void virtual_network::cut_off(const std::string& endpoint, const std::string& other) {
  fabric_->cuts.emplace(endpoint, other);
}

void virtual_network::heal(const std::string& endpoint, const std::string& other) {
  fabric_->cuts.extract({endpoint, other});
  for (fabric::parcel& sent : std::exchange(fabric_->held, {}))
    fabric_->deliver(std::move(sent));
}

void virtual_network::spare(const std::string& endpoint, bool links_too) {
  fabric_->spared[endpoint] = links_too;
}

void virtual_network::unplug(const std::string& endpoint) {
  fabric_->unplug(endpoint, fabric_->listening[endpoint]);
}

} // namespace troupe
