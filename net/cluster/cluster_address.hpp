#pragma once

#include "config/configuration.hpp"

#include <filesystem>

namespace troupe::net {

inline constexpr std::uint16_t default_cluster_port = 7470;

struct host_and_port {
  /// A name or an IP address, without brackets.
  std::string host;
  std::uint16_t port = 0;

  /// Writes HOST:PORT, with an IPv6 address in brackets.
  [[nodiscard]] std::string text() const;
};

/// Reads HOST[:PORT], or throws std::runtime_error with what is wrong.
host_and_port parse_endpoint(std::string_view text,
                             std::uint16_t default_port = default_cluster_port);

/// Finds a host's IP addresses, best first, or throws std::runtime_error. It may take seconds.
std::vector<std::string> resolve(const std::string& host);

bool is_loopback(const std::string& ip_address);

struct cluster_address {
  /// An IP address, without brackets.
  std::string host;
  std::uint16_t port = 0;
  /// Whether to fall back to a free port if `port` is taken.
  bool any_port_will_do = false;
  /// The --join list, each as HOST:PORT.
  std::vector<std::string> seeds;
};

/// Chooses where to listen. Throws std::runtime_error for a malformed address, or for one beyond
/// loopback (listen, advertise or join) with neither a key nor --insecure.
cluster_address choose_cluster_address(const cluster_settings& settings);

/// What other nodes should dial to reach `bound`; ":PORT" if only they can tell the address.
std::string advertised_endpoint(const cluster_settings& settings, const host_and_port& bound);

/// Writes a new private key and its self-signed certificate as one PEM file that only its owner
/// can read. Throws std::runtime_error with the cause, and never overwrites.
void write_cluster_key(const std::filesystem::path& path);

} // namespace troupe::net
