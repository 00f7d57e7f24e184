#pragma once

#include "simulator/virtual_network.hpp"
#include "tests/actors/virtual_node.hpp"

namespace troupe::test {

/// Nodes by name, which is also their endpoint.
struct virtual_cluster {
  struct options {
    std::vector<std::string> seeds;
    /// With none, the node is a front door.
    std::vector<engine_maker> devices;
    const char* fingerprint = "scripted";
    duration drain_timeout = std::chrono::seconds(30);
  };

  virtual_node& start(const std::string& name, const options& how) {
    nodes.erase(name);
    node_plan plan{name, ++incarnations * 1000,
                   std::vector<std::string>(how.devices.empty() ? 0 : 1, "m")};
    plan.admission.request_timeout = std::chrono::seconds(20);
    plan.drain_timeout = how.drain_timeout;
    plan.cluster = network.join(name, how.seeds);
    virtual_node& node = nodes.try_emplace(name, world, std::move(plan)).first->second;
    node.deploy(how.devices, how.fingerprint);
    return node;
  }

  virtual_world world;
  virtual_network network{world};
  std::map<std::string, virtual_node> nodes;
  std::uint64_t incarnations = 0;
};

} // namespace troupe::test
