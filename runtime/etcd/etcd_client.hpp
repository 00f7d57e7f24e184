#pragma once

#include "config/configuration.hpp"
#include "net/event_stream.hpp"
#include "net/http_client.hpp"

#include <boost/json/object.hpp>

namespace troupe::net {

/// Throws std::runtime_error, naming the flag, if an etcd URL or TLS file could never work.
void check_etcd_settings(const cluster_settings& settings);

struct etcd_entry {
  std::string key;
  /// The value is unset if the key was deleted.
  std::optional<std::string> value;
  std::int64_t lease = 0;
  /// The revision of the key's last change.
  std::int64_t revision = 0;
};

struct etcd_listing {
  std::vector<etcd_entry> entries;
  std::int64_t revision = 0;
};

/// Speaks to one etcd member's v3 JSON gateway, on the calling thread. A call throws
/// std::runtime_error if the member fails, hangs or refuses, or on a stop request.
class etcd_client {
public:
  etcd_client(const std::string& url, const cluster_settings& settings, std::stop_token stop);

  std::int64_t grant_lease(std::chrono::seconds lifetime);
  /// False if etcd no longer knows the lease.
  bool renew_lease(std::int64_t lease);
  /// Waits for half a second at most.
  void revoke_lease(std::int64_t lease);

  /// `put` and `erase` return the revision that they made.
  std::int64_t put(std::string_view key, std::string_view value, std::int64_t lease);
  std::int64_t erase(std::string_view key);

  /// `folder` ends with a slash.
  etcd_listing list(std::string_view folder);

  /// Begins to collect the changes in `folder` after `revision`. There is one watch at a time.
  void watch(std::string_view folder, std::int64_t revision);
  /// Turns false when changes may have been missed, as after a restart or a compaction.
  [[nodiscard]] bool watching() const { return watching_; }
  /// Waits for a moment, and returns the changes since the last call, in order.
  std::vector<etcd_entry> take_changes();

private:
  [[nodiscard]] http_request request(std::string_view path, const boost::json::object& body,
                                     duration timeout) const;
  boost::json::object call(std::string_view path, const boost::json::object& body,
                           duration timeout);
  void read_watch(std::string_view bytes);

  std::string url_;
  tls_files tls_;
  std::stop_token stop_;
  bool watching_ = false;
  event_line_reader lines_;
  std::vector<etcd_entry> changes_;
  http_client http_;
};

} // namespace troupe::net
