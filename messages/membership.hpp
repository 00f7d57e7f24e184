#pragma once

#include "messages/records.hpp"

/// How nodes find each other, and what a link and its wire tell each other.
namespace troupe {

/// Raised with any change to a struct that crosses machines. Nodes that differ do not mix.
inline constexpr std::uint32_t protocol_version = 7;

/// The first message from each end of a connection.
struct node_hello {
  std::uint64_t node = 0;
  std::string name;
  /// Where the node listens: HOST:PORT, or :PORT at the address that this connection comes from.
  std::string endpoint;

  bool operator==(const node_hello&) const = default;
};
TROUPE_INSPECT(node_hello, node, name, endpoint)

/// Nodes to connect to, each as HOST:PORT.
struct endpoint_list {
  std::vector<std::string> endpoints;
};

/// The nodes that the sender is connected to.
struct introductions {
  std::vector<std::string> endpoints;
};
TROUPE_INSPECT(introductions, endpoints)

struct heartbeat {};
TROUPE_INSPECT_EMPTY(heartbeat)

/// Measures a round trip: the receiver sends it back as an `answer`.
struct echo {
  /// When it was sent, by the clock of the node that asks.
  std::int64_t asked_ns = 0;
  bool answer = false;
};
TROUPE_INSPECT(echo, asked_ns, answer)

/// An instance or a dispatcher of the sender has ended.
struct farewell {
  address actor;
  /// Whether this answers a packet that came too late for the actor.
  bool bounced = false;
};
TROUPE_INSPECT(farewell, actor, bounced)

/// Asks for a model's card. It is repeated while the card is on its way, which adds nothing.
struct card_request {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::string fingerprint;
  /// Whether it takes an earlier request back.
  bool cancels = false;
};
TROUPE_INSPECT(card_request, from, to, fingerprint, cancels)

struct card_reply {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::string fingerprint;
  std::string bytes;
};
TROUPE_INSPECT(card_reply, from, to, fingerprint, bytes)

struct peer_list {
  /// The other nodes that are connected.
  std::vector<node_hello> connected;
  /// Why others are not, one sentence each.
  std::vector<std::string> problems;
  /// The endpoints that it has been told of, where no node has ever answered.
  std::vector<std::string> unreached;
  /// Whether it has been told whom to dial, which takes a moment with etcd.
  bool has_targets = false;
  /// Whether nodes introduce each other. If not, they dial only the nodes that etcd names.
  bool gossip = true;

  bool operator==(const peer_list&) const = default;
};

/// Names a connection. A wire never reuses one.
using connection_id = std::uint64_t;

/// On the wire, a frame is its length as four big-endian bytes, then that many bytes.
inline constexpr std::size_t max_frame_bytes = 64 << 20;

struct dial {
  std::string endpoint;
};

struct send_frame {
  connection_id connection = 0;
  std::string bytes;
  /// The zeros that follow the bytes in the frame. A simulated wire only takes their time.
  std::size_t padding = 0;
};

struct hang_up {
  connection_id connection = 0;
};

struct connection_opened {
  connection_id connection = 0;
  /// The endpoint that was given to `dial`; empty if the other end dialled.
  std::string dialled;
  /// The other end's IP address; in brackets if it is IPv6.
  std::string remote_host;
};

struct frame_received {
  connection_id connection = 0;
  std::string bytes;
};

struct connection_closed {
  connection_id connection = 0;
  std::string reason;
};

struct dial_failed {
  std::string endpoint;
  /// The cause, for people. A wrong or missing cluster key is named as such.
  std::string reason;
};

} // namespace troupe
