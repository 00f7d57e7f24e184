#include "actors/catalog/retirement.hpp"
#include "api/coming_models.hpp"
#include "tests/actors/virtual_cluster.hpp"
#include "tests/support/catch.hpp"

#include <caf/actor_registry.hpp>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

std::unique_ptr<engine> worker() {
  return std::make_unique<scripted_engine>(small_limits(), mixing_script, 10ms);
}

client_view ask_for(virtual_node& node, std::string_view model) {
  return node.call("/v1/completions", fmt::format(R"({{"model": "{}", "prompt": "a"}})", model));
}

struct named_cluster : virtual_cluster {
  /// Starts a node that is to serve "m", and leaves its deployment to the caller.
  virtual_node& start_undeployed(const std::string& name, std::vector<std::string> seeds) {
    node_plan plan{name, ++incarnations * 1000, {"m"}};
    plan.cluster = network.join(name, std::move(seeds));
    return nodes.try_emplace(name, world, std::move(plan)).first->second;
  }

  virtual_node& start_patient_door(duration request_timeout) {
    node_plan plan{"door", ++incarnations * 1000};
    plan.admission.request_timeout = request_timeout;
    plan.cluster = network.join("door");
    virtual_node& door = nodes.try_emplace("door", world, std::move(plan)).first->second;
    door.deploy({});
    return door;
  }

  [[nodiscard]] address last_engine() const { return {incarnations * 1000, 999}; }

  /// Has the node that was started last announce these models, as an upstream engine would.
  void list_models(const std::string& name, int first, int end) {
    const address engine = last_engine();
    announce news{.instance = engine, .has_listed = true};
    for (int index = first; index < end; ++index)
      news.records.push_back({.id = uid{fmt::format("u{}", index), {1000}},
                              .instance = engine,
                              .node_name = name,
                              .device = "http://engine",
                              .fingerprint = fingerprint_of(service_kind::upstream),
                              .details = upstream_details{}});
    nodes.at(name).tell<updater_actor>("updater", std::move(news));
    world.pass(100ms);
  }

  std::size_t actors() { return world.system.registry().running(); }
};

/// The links in a node's /status that are `reachable` in that way, as "from>to".
std::vector<std::string> links_that_are(const boost::json::value& reachable, virtual_node& node) {
  std::vector<std::string> found;
  for (const auto& link : node.status("links"))
    if (link.at("reachable") == reachable)
      found.push_back(fmt::format("{}>{}", link.at("from").as_string().c_str(),
                                  link.at("to").as_string().c_str()));
  return found;
}

} // namespace

TEST_CASE("a model that a member is loading gets a 503 from the moment that it has joined") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  cluster.list_models("door", 0, 1);
  REQUIRE(ask_for(door, "m").status == 404);
  virtual_node& loading = cluster.start_undeployed("a", {"door"});
  for (int step = 0; step < 300; ++step) {
    cluster.world.pass(1ms);
    if (door.status("nodes").size() == 2)
      REQUIRE(ask_for(door, "m").status == 503);
  }
  cluster.world.pass(10min);
  CHECK_THAT(ask_for(door, "m").body, mentions("'m' is still loading on a"));
  CHECK(door.call("/v1/models/m").status == 503);
  CHECK(ask_for(door, "typo").status == 404);
  const boost::json::value shown = door.status("instances").back();
  CHECK((shown.at("node") == "a" && shown.at("service") == "m" && shown.at("state") == "joining"));

  loading.deploy({worker});
  for (int step = 0; step < 300; ++step) {
    cluster.world.pass(1ms);
    REQUIRE(door.call("/v1/models/m").status != 404);
  }
  cluster.world.pass(1s);
  CHECK(door.call("/v1/models/m").status == 200);
  CHECK(door.status("instances").size() == 2);
}

TEST_CASE("a member that has never answered is awaited for a while, and the node itself is not") {
  named_cluster cluster;
  virtual_node& settled = cluster.start("a", {{"a"}, {worker}});
  cluster.world.pass(1s);
  CHECK(ask_for(settled, "typo").status == 404);

  virtual_node& door = cluster.start("door", {{"a", "door", "gone"}});
  cluster.world.pass(coming_models::member_patience - 1s);
  const client_view early = ask_for(door, "typo");
  CHECK(early.status == 503);
  CHECK_THAT(early.body, mentions("not yet reached the member at gone"));
  cluster.world.pass(3s);
  CHECK(ask_for(door, "typo").status == 404);
}

TEST_CASE("no name is unknown while a member lives that only others can reach") {
  named_cluster cluster;
  cluster.start("a", {});
  cluster.list_models("a", 0, 1);
  cluster.start("b", {{"a"}, {worker}});
  cluster.network.cut_off("door", "b");
  virtual_node& door = cluster.start("door", {{"a"}});
  cluster.world.pass(5min);
  CHECK_THAT(ask_for(door, "m").body, mentions("a is connected to a member that this node cannot"));
  cluster.nodes.erase("b");
  cluster.world.pass(1s);
  CHECK(ask_for(door, "m").status == 404);
}

TEST_CASE("a member that has left does not turn a typo into a 503") {
  named_cluster cluster;
  cluster.start("a", {{}, {worker}});
  virtual_node& door = cluster.start("door", {{"a"}});
  cluster.world.pass(2s);
  cluster.nodes.erase("a");
  cluster.world.pass(1s);
  CHECK(ask_for(door, "typo").status == 404);
}

TEST_CASE("names that an engine no longer lists are forgotten on every node, actors and all") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  virtual_node& host = cluster.start("host", {{"door"}});
  cluster.list_models("host", 0, 1);
  cluster.world.pass(1s);
  const std::size_t before = cluster.actors();
  cluster.list_models("host", 0, 41);
  CHECK(cluster.actors() == before + 160);
  cluster.list_models("host", 0, 1);
  cluster.world.pass(retirement::closing_time - 2s);
  CHECK(ask_for(door, "u7").status == 503);
  cluster.world.pass(7s);
  CHECK(cluster.actors() == before);
  for (virtual_node* node : {&door, &host}) {
    CHECK(ask_for(*node, "u7").status == 404);
    CHECK(node->status("services").size() == 1);
    CHECK_THAT(node->call("/metrics").body, !mentions("u7"));
  }
  cluster.list_models("host", 7, 8);
  CHECK(door.call("/v1/models/u7").status == 200);
}

TEST_CASE(
    "names that went with their node keep their alarm, until its engine is back without them") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  cluster.start("host", {{"door"}});
  cluster.list_models("host", 0, 2);
  cluster.world.pass(1s);
  cluster.nodes.erase("host");
  cluster.world.pass(10min);
  CHECK(ask_for(door, "u0").status == 503);
  cluster.start("host", {{"door"}});
  cluster.world.pass(1min);
  CHECK(ask_for(door, "u0").status == 503);
  cluster.list_models("host", 1, 2);
  cluster.world.pass(retirement::delisting_time + 2s);
  CHECK(ask_for(door, "u0").status == 404);
  CHECK(door.status("services").at(0).at("problem").is_null());
}

TEST_CASE("a model whose workers died loses its actors, keeps its alarm and counts, and returns") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  const std::size_t before = cluster.actors();
  cluster.start("a", {{"door"}, {worker}});
  cluster.world.pass(1s);
  door.send("/v1/completions", ask(5));
  cluster.world.pass(1s);
  cluster.nodes.erase("a");
  cluster.world.pass(1h);
  CHECK(cluster.actors() == before);
  CHECK_THAT(ask_for(door, "m").body, mentions("No node that can be reached serves 'm'"));
  const boost::json::value service = door.status("services").at(0);
  CHECK(service.at("problem").is_string());
  CHECK(service.at("requests").at("ok") == 1);
  CHECK_THAT(door.call("/metrics").body, mentions(R"(service_available{service="m"} 0)"));

  cluster.start("a", {{"door"}, {worker}});
  cluster.world.pass(1s);
  const auto reply = door.send("/v1/completions", ask(5));
  cluster.world.pass(1s);
  CHECK(reply->streamed_text() == expected_text("1234567", 5));
  CHECK(door.status("services").at(0).at("requests").at("ok") == 2);
}

TEST_CASE("an announcement that comes after its instance's end declares nothing") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  virtual_node& host = cluster.start("host", {{"door"}});
  cluster.list_models("host", 0, 1);
  cluster.world.pass(1s);
  REQUIRE(door.status("instances").size() == 1);
  host.tell<updater_actor>("updater", peer_lost{cluster.last_engine()});
  cluster.list_models("host", 0, 1);
  cluster.world.pass(10s);
  CHECK(host.status("instances").empty());
  CHECK(door.status("instances").empty());
}

TEST_CASE("a service keeps its actors for as long as a request waits for it") {
  named_cluster cluster;
  virtual_node& door = cluster.start_patient_door(10min);
  cluster.start("a", {{"door"}, {worker}});
  cluster.world.pass(1s);
  const auto reply = door.send("/v1/completions", ask(300));
  cluster.world.pass(500ms);
  cluster.nodes.erase("a");
  cluster.world.pass(5min);
  CHECK(ask_for(door, "m").status == 503);
  cluster.start("a", {{"door"}, {worker}});
  cluster.world.pass(5s);
  CHECK(reply->streamed_text() == expected_text("1234567", 300));
  CHECK(door.status("services").at(0).at("problem").is_null());
}

TEST_CASE("a model that returns at any moment of its retirement is served") {
  for (duration away = retirement::closing_time - 1s; away < retirement::closing_time + 4s;
       away += 500ms) {
    named_cluster cluster;
    virtual_node& door = cluster.start("door", {});
    cluster.start("a", {{"door"}, {worker}});
    cluster.world.pass(1s);
    cluster.nodes.erase("a");
    cluster.world.pass(away);
    cluster.start("a", {{"door"}, {worker}});
    std::vector<std::shared_ptr<client_view>> replies;
    for (int step = 0; step < 10; ++step) {
      replies.push_back(door.send("/v1/completions", ask(2)));
      cluster.world.pass(50ms);
    }
    cluster.world.pass(1s);
    for (const auto& reply : replies)
      REQUIRE((reply->status == 503 || reply->streamed_text() == expected_text("1234567", 2)));
    REQUIRE(replies.back()->status == 200);
  }
}

TEST_CASE("many records that are only renewed stay, and come back after any crash or cut") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  virtual_node& host = cluster.start("host", {{"door"}});
  cluster.list_models("host", 0, 50);
  const auto holds = [&](std::size_t count) {
    bool always = true;
    for (int second = 0; second < 8; ++second, cluster.world.pass(1s))
      always = always && door.status("instances").size() == count &&
               host.status("instances").size() == count;
    return always;
  };
  cluster.world.pass(1s);
  CHECK(holds(50));
  for (virtual_node* node : {&door, &host})
    for (const char* actor : {"registry", "link"}) {
      node->crash(actor);
      cluster.world.pass(1200ms);
      CHECK(holds(50));
    }
  cluster.network.cut_off("host");
  cluster.world.pass(4500ms);
  cluster.list_models("host", 0, 40);
  cluster.network.heal("host");
  cluster.world.pass(3s);
  CHECK(holds(40));
}

TEST_CASE("the status has every ordered pair of nodes, and names a pair that is cut") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  CHECK(door.status("links").empty());
  for (const char* name : {"a", "b", "c"})
    cluster.start(name, {{"door"}});
  cluster.world.pass(1s);
  CHECK(links_that_are(true, door).size() == 12);
  CHECK(door.status("links").at(0).at("bytes_per_s").is_null());
  CHECK(door.status("links").at(0).at("round_trip_s").is_number());

  cluster.network.cut_off("a", "b");
  cluster.world.pass(4s);
  CHECK(door.status("problems").empty());
  cluster.world.pass(2s);
  CHECK(door.status("problems") ==
        boost::json::array{"The nodes a and b cannot reach each other."});
  CHECK(links_that_are(false, door) == std::vector<std::string>{"a>b", "b>a"});
  cluster.network.cut_off("c", "b");
  cluster.world.pass(6s);
  CHECK(door.status("problems") ==
        boost::json::array{"The node b and these nodes cannot reach each other: a, c."});

  cluster.network.heal("a", "b");
  cluster.network.heal("c", "b");
  cluster.world.pass(6s);
  CHECK(door.status("problems").empty());
  CHECK(links_that_are(true, door).size() == 12);
}

TEST_CASE("a pair that has never met is named too, once it has had time to") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  cluster.network.cut_off("a", "b");
  for (const char* name : {"a", "b"})
    cluster.start(name, {{"door"}});
  cluster.world.pass(9s);
  CHECK(door.status("problems").empty());
  CHECK(links_that_are(nullptr, door).size() == 2);
  cluster.world.pass(2s);
  CHECK(door.status("problems").size() == 1);
}

TEST_CASE("nodes that join, die, fall silent or restart their link never make a cut pair") {
  named_cluster cluster;
  virtual_node& door = cluster.start("door", {});
  const auto watch = [&](duration time) {
    for (; time > 0s; time -= 50ms) {
      cluster.world.pass(50ms);
      REQUIRE(links_that_are(false, door).empty());
    }
  };
  for (const char* name : {"a", "b", "c", "d"}) {
    cluster.start(name, {{"door"}});
    watch(350ms);
  }
  watch(11s);
  cluster.nodes.erase("d");
  watch(2s);
  cluster.nodes.at("b").crash("link");
  watch(3s);
  cluster.network.cut_off("c");
  watch(20s);
  cluster.network.heal("c");
  watch(12s);
  CHECK(links_that_are(true, door).size() == 12);
}
