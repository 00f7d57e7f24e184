#pragma once

#include "base/units.hpp"
#include "messages/membership.hpp"

#include <map>
#include <optional>

namespace troupe {

/// What the events so far require the link to do.
struct membership_decisions {
  std::vector<std::string> dials;
  std::vector<connection_id> hang_ups;
  std::vector<connection_id> heartbeats;
  std::vector<std::pair<connection_id, introductions>> introduce;
  std::vector<node_hello> joined;
  /// Each with the reason.
  std::vector<std::pair<node_hello, std::string>> lost;
  std::vector<std::string> new_problems;
  /// Whether `peers` would now answer differently.
  bool changed = false;
};

/// Which nodes this one is connected to, and whom it dials. There is no leader: every node
/// connects to every other that it has heard of, and redials it for ever.
///
/// Two nodes have two connections, so that TCP holds up nothing behind bulk data. Unless each dials
/// the other, the one that dialled does so again. The end of either is the loss of the peer, on
/// both sides.
class membership {
public:
  /// `tick` must be called this often.
  static constexpr duration tick_period = std::chrono::milliseconds(250);
  /// A little over the records' period, so that a node with instances needs no heartbeats.
  static constexpr duration heartbeat_period = std::chrono::milliseconds(1100);
  static constexpr duration silence_limit = std::chrono::seconds(4);

  /// With `gossip`, nodes introduce their peers; without, only `set_targets` names any.
  membership(std::uint64_t node, bool gossip) : node_(node), gossip_(gossip) {}

  /// The endpoints to stay connected to, in place of those named before.
  void set_targets(const std::vector<std::string>& endpoints, instant now);

  void open(const connection_opened& opened, instant now);
  void greet(connection_id id, node_hello hello, instant now);
  void meet(connection_id id, const introductions& others, instant now);
  /// Notes a sign of life. Returns the sender's node, or nothing unless it has said hello.
  std::optional<std::uint64_t> hear(connection_id id, instant now);
  void close(connection_id id, const std::string& reason, instant now);
  /// Closes a connection for what it sent, and reports that.
  void refuse(connection_id id, const std::string& reason, instant now);
  void fail_dial(const dial_failed& failure, instant now);
  void tick(instant now);

  /// Where to send to that node, if it is connected. Counts as a heartbeat.
  std::optional<connection_id> route_to(std::uint64_t node, instant now);
  std::vector<connection_id> route_to_all(instant now);
  /// Where to send bulk data to a connected node: its second connection, once it has one.
  [[nodiscard]] connection_id bulk_route_to(std::uint64_t node) const;

  [[nodiscard]] peer_list peers() const;
  membership_decisions take_decisions();

private:
  struct connection {
    std::string dialled;
    std::string remote_host;
    instant opened;
    std::optional<std::uint64_t> node;
  };

  struct peer {
    node_hello hello;
    connection_id sending = 0;
    instant last_heard;
    instant last_sent;
    std::optional<connection_id> bulk;
    instant next_keep_alive;
  };

  struct target {
    /// Who answered there last.
    std::optional<std::uint64_t> node;
    /// Whether it has been dialled, and neither the hello nor the failure has come.
    bool dialling = false;
    instant next_dial;
    std::optional<instant> failing_since;
    /// Whether `set_targets` named it, as against a peer.
    bool named = false;
    /// The name of the node that was lost there, for the operator.
    std::string lost_name;
  };

  struct problem {
    std::string text;
    instant expiry;
  };

  void forget_longest_lost();
  [[nodiscard]] bool is_connected(const target& known) const;
  [[nodiscard]] bool lacks_second(const std::string& endpoint, const target& known) const;
  void dial_due(instant now);
  void lose(std::uint64_t node, const std::string& reason);
  void note_problem(const std::string& place, std::string text, instant now);

  std::uint64_t node_;
  bool gossip_;
  bool has_targets_ = false;
  std::map<connection_id, connection> connections_;
  std::map<std::uint64_t, peer> peers_;
  std::map<std::string, target> targets_;
  std::map<std::string, problem> problems_;
  membership_decisions decisions_;
};

} // namespace troupe
