#pragma once

#include "config/configuration.hpp"
#include "messages/records.hpp"

#include <functional>
#include <memory>

namespace troupe::net {

/// Keeps this node's records in etcd, and learns there where the other nodes are. It has a network
/// thread of its own, and heals by itself after whatever befalls etcd.
class etcd_directory {
public:
  /// Throws std::runtime_error for bad URLs or TLS files; an etcd that is down is only logged,
  /// once, and retried. `own_endpoint` is the HOST:PORT that the others are to dial. `found` is
  /// called from the thread with the sorted HOST:PORT of every other node that has a record,
  /// at first and whenever that list changes. While etcd is out of reach, the last list stands.
  etcd_directory(const cluster_settings& settings, std::uint64_t node, std::string own_endpoint,
                 std::function<void(std::vector<std::string>)> found);

  /// Revokes the lease, promptly even when etcd is down.
  ~etcd_directory();

  /// Replaces the earlier set. Thread-safe, and never waits for the network.
  void publish(const std::vector<instance_record>& own);

private:
  class worker;
  std::unique_ptr<worker> worker_;
};

} // namespace troupe::net
