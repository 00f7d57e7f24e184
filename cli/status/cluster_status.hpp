#pragma once

#include <boost/json/fwd.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::cli {

/// What `troupe status` shows of GET /status. Its text is as it came, and not fit for a terminal.
struct cluster_status {
  struct node {
    std::string name;
    /// The node's address; empty for the node that was asked.
    std::string address;
  };

  struct service {
    std::string name;
    std::string fingerprint;
    /// The model's layers; 0 for a function or an upstream engine.
    std::uint32_t layers = 0;
    /// Why it cannot be served; empty if it can.
    std::string problem;
    std::uint64_t open_requests = 0;
    std::uint64_t succeeded = 0;
    std::uint64_t shed = 0;
    std::uint64_t failed = 0;
    std::uint64_t failovers = 0;
  };

  struct instance {
    std::string node;
    std::string service;
    std::string fingerprint;
    std::string device;
    std::uint32_t first_layer = 0;
    std::uint32_t end_layer = 0;
    std::string role;
    std::string state;
    /// Why the instance is banned, if it is.
    std::string reason;
    std::uint64_t running = 0;
    std::uint64_t waiting = 0;
    std::uint64_t served = 0;
    std::optional<double> tokens_per_s;
    std::optional<double> prompt_tokens_per_s;
    std::uint64_t kv_used_tokens = 0;
    std::uint64_t kv_total_tokens = 0;
  };

  std::vector<node> nodes;
  std::vector<service> services;
  std::vector<instance> instances;
  /// The problems, each once: the services' own, and then the cluster's.
  std::vector<std::string> problems;

  /// Whether there are services, and every one can be served.
  [[nodiscard]] bool serves_everything() const;

  /// How many online instances hold the least held of these layers.
  [[nodiscard]] std::size_t fewest_holders(const service& model, std::uint32_t first_layer,
                                           std::uint32_t end_layer) const;
};

/// Reads the page of /status, or throws std::exception if it has another shape.
cluster_status read_cluster_status(const boost::json::value& page);

} // namespace troupe::cli
