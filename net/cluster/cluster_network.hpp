#pragma once

#include "net/cluster/cluster_address.hpp"
#include "net/cluster/descriptor.hpp"

#include <functional>
#include <memory>

namespace troupe::net {

/// A connection to a node that has been authenticated.
struct peer_connection {
  /// A stream socket that carries plain bytes, whether or not they travel encrypted.
  descriptor socket;
  /// The other end's IP address; in brackets if it is IPv6.
  std::string remote_host;
};

/// Listens, dials and authenticates on a thread of its own, where all callbacks run. Any thread may
/// call it, and no call blocks.
///
/// The dialling end says "troupe?K" if it has a key, or else "troupe?P", and the other answers
/// "troupe!K" or "troupe!P". With keys, a TLS handshake follows, and inside it one byte with which
/// the accepting end admits the other.
class cluster_network {
public:
  using connected = std::function<void(peer_connection)>;
  using failed = std::function<void(const std::string& reason)>;

  /// The limit on strangers that have not greeted, and on those that have. The oldest makes room.
  static constexpr std::size_t max_strangers = 128;

  /// Listens at once, or throws std::runtime_error with the cause.
  cluster_network(const cluster_address& address, const cluster_settings& settings);
  cluster_network(const cluster_network&) = delete;
  cluster_network& operator=(const cluster_network&) = delete;
  /// Gives retired connections a moment to deliver, and cuts them.
  ~cluster_network();

  [[nodiscard]] const host_and_port& bound() const;

  /// Connections are accepted from the first call on, and go to the latest handler.
  void accept(connected handler);

  /// Connects to a node, and calls `on_success` or `on_failure` within seconds.
  void dial(std::string endpoint, connected on_success, failed on_failure);

  /// Takes a duplicate of a socket that its owner is closing. Unless the peer closes too, it is cut
  /// after a second, which ends whatever still waits on a frozen peer.
  void retire(descriptor socket);

private:
  class engine;
  std::unique_ptr<engine> engine_;
};

} // namespace troupe::net
