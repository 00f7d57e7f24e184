#pragma once

#include "config/configuration.hpp"
#include "messages/interfaces.hpp"

#include <caf/fwd.hpp>

#include <memory>

namespace troupe {

namespace net {
class cluster_network;
}

/// Listens from construction on, and outlives restarts of the link. Construct it after the actor
/// system, and destroy it before that, once all actors have ended.
class cluster_port {
public:
  /// Throws std::runtime_error with the cause, such as a port in use or a bad key file.
  explicit cluster_port(const cluster_settings& settings);
  cluster_port(const cluster_port&) = delete;
  cluster_port& operator=(const cluster_port&) = delete;
  ~cluster_port();

  /// The endpoint for `node_hello`: HOST:PORT, or ":PORT" on a wildcard address.
  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
  /// HOST:PORT, for the log.
  [[nodiscard]] const std::string& bound() const { return bound_; }
  /// The --join list, each as HOST:PORT.
  [[nodiscard]] const std::vector<std::string>& seeds() const { return seeds_; }

  /// A new wire, to which new connections go from now on. It ends when `link` does.
  wire_actor spawn_wire(caf::actor_system& system, wire_listener link);

private:
  std::unique_ptr<net::cluster_network> network_;
  std::string endpoint_;
  std::string bound_;
  std::vector<std::string> seeds_;
};

/// Loads CAF's I/O module, which by itself listens nowhere.
void enable_wires(caf::actor_system_config& config);

} // namespace troupe
