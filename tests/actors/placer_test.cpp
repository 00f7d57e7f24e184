#include "tests/actors/placement_lab.hpp"
#include "tests/actors/virtual_cluster.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

/// A front door, and nodes that choose their own layers of a model with four.
struct automatic_nodes : virtual_cluster {
  automatic_nodes() : door(start("door", {})) {}

  /// Its steps take 10 ms a layer.
  void join(const std::string& name, double room, std::size_t devices = 1) {
    node_plan plan{name, ++incarnations * 1000, {"m"}};
    plan.cluster = network.join(name, {"door"});
    deployment planned{{{"m", scripted_card(), {}}}};
    const auto load = [this, name](layer_range layers) {
      loads[name].push_back(layers);
      if (std::exchange(next_load_fails, false))
        throw std::runtime_error("the download failed");
      engine_limits limits = small_limits(1024);
      limits.layers = layers;
      std::vector<std::unique_ptr<engine>> engines;
      engines.push_back(std::make_unique<scripted_engine>(limits, mixing_script,
                                                          10ms * (layers.end - layers.begin)));
      return engines;
    };
    while (planned.devices.size() < devices)
      planned.devices.push_back(
          {.name = fmt::format("d{}", planned.devices.size()),
           .services = {"m"},
           .own_thread = false,
           .automatic = {{"m", span_limits_of(scripted_layers, room), load}}});
    nodes.try_emplace(name, world, std::move(plan)).first->second.deploy_plan(planned);
  }

  /// Halves of the model: "a" and "c" have the first, and "b" and "d" the second.
  void join_four() {
    for (const char* name : {"a", "b", "c", "d"}) {
      join(name, 2);
      world.pass(5s);
    }
    REQUIRE(loads["c"] == loads["a"]);
    REQUIRE(loads["d"] == loads["b"]);
  }

  void check_serving() {
    const auto reply = door.send("/v1/completions", ask(20));
    world.pass(2s);
    CHECK(reply->streamed_text() == expected_text("1234567", 20));
    CHECK(door.sees_all_idle());
  }

  [[nodiscard]] std::size_t all_loads() const {
    std::size_t count = 0;
    for (const auto& [name, each] : loads)
      count += each.size();
    return count;
  }

  virtual_node& door;
  std::map<std::string, std::vector<layer_range>> loads;
  bool next_load_fails = false;
};

} // namespace

TEST_CASE_METHOD(automatic_nodes, "three nodes with just enough room serve a model, loading once") {
  join("a", 1);
  join("b", 2);
  world.pass(300ms);
  join("c", 1);
  world.pass(4s);
  check_serving();
  world.pass(1min);
  CHECK(all_loads() == 3);
}

TEST_CASE_METHOD(automatic_nodes, "the devices of one node share a model out among themselves") {
  join("a", 1, 4);
  world.pass(4s);
  check_serving();
  CHECK(all_loads() == 4);
}

TEST_CASE_METHOD(automatic_nodes, "when both holders of some layers die, one node moves there") {
  join_four();
  const bool crashes = GENERATE(false, true);
  if (crashes)
    nodes.at("a").crash("placer");
  nodes.erase("b");
  nodes.erase("d");
  world.pass(30s);
  check_serving();
  CHECK(all_loads() == 5);
}

TEST_CASE_METHOD(automatic_nodes,
                 "replies go on, with nobody banned, when a node moves under them") {
  join_four();
  join("e", 2);
  world.pass(5s);
  REQUIRE(loads["e"] == loads["a"]);
  nodes.erase("d");
  world.pass(1s);
  std::vector<std::shared_ptr<client_view>> replies(6);
  for (std::size_t i = 0; i < replies.size(); ++i)
    replies[i] = door.send("/v1/completions", ask(400, fmt::format("reply {}", i)));
  for (int look = 0; look < 300 && all_loads() == 5; ++look)
    world.pass(100ms);
  REQUIRE(all_loads() == 6);
  CHECK(std::ranges::none_of(replies, &client_view::ended));
  for (const auto& instance : door.status("instances"))
    CHECK(instance.at("state") != "banned");
  world.pass(40s);
  for (std::size_t i = 0; i < replies.size(); ++i)
    CHECK(replies[i]->streamed_text() == expected_text(fmt::format("reply {}", i), 400));
  CHECK(door.sees_all_idle());
  CHECK(all_loads() == 6);
}

TEST_CASE_METHOD(automatic_nodes,
                 "a node that cannot load its new layers goes back to its old ones") {
  join_four();
  join("e", 2);
  world.pass(5s);
  nodes.erase("d");
  next_load_fails = true;
  world.pass(1min);
  check_serving();
  const auto failed =
      std::ranges::find(loads, 3U, [](const auto& each) { return each.second.size(); });
  REQUIRE(failed != loads.end());
  CHECK(failed->second == std::vector<layer_range>{{0, 2}, {2, 4}, {0, 2}});
  CHECK(all_loads() == 8); // Another has moved in its place.
}
