#include "actors/link/frames.hpp"
#include "base/errors.hpp"
#include "tests/actors/virtual_cluster.hpp"
#include "tests/support/catch.hpp"

#include <cmath>
#include <random>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

std::unique_ptr<engine> worker() {
  return std::make_unique<scripted_engine>(small_limits(), mixing_script, 10ms);
}

/// A front door and two workers that know each other.
struct three_nodes : virtual_cluster {
  explicit three_nodes(duration drain_timeout = 30s) : door(start("door", {})) {
    for (const char* name : {"a", "b"})
      start(name, {{"door"}, {worker}, "scripted", drain_timeout});
    world.pass(1s);
  }

  /// Starts a reply of 300 tokens, which takes 3 s, and returns the node that is writing it.
  std::string begin_reply() {
    reply = door.send("/v1/completions", ask(300));
    world.pass(500ms);
    for (const auto& instance : door.status("instances"))
      if (instance.at("running") == 1)
        return std::string(instance.at("node").as_string());
    throw std::logic_error("nobody is writing the reply");
  }

  void check_reply() const {
    CHECK(reply->streamed_text() == expected_text("1234567", 300));
    CHECK(reply->chunks().back().at("usage").at("total_tokens") == 307);
  }

  virtual_node& door;
  std::shared_ptr<client_view> reply;
};

template <class Message>
Message round_trip(const Message& sent) {
  return std::get<Message>(decode_frame(encode_frame(sent)));
}

} // namespace

TEST_CASE("nodes that start in any order, and join through any member, all find each other") {
  std::vector<std::pair<std::string, std::vector<std::string>>> members{
      {"a", {}}, {"b", {"a"}}, {"c", {"b", "c"}}, {"d", {"c"}}};
  do {
    virtual_cluster cluster;
    for (const auto& [name, seeds] : members) {
      cluster.start(name, {seeds, std::vector<engine_maker>(name == "a" ? 1 : 0, worker)});
      cluster.world.pass(100ms);
    }
    cluster.world.pass(1s);
    for (auto& [name, node] : cluster.nodes) {
      REQUIRE(node.status("nodes").size() == 4);
      REQUIRE(node.status("problems").empty());
      REQUIRE(node.call("/tokenize", R"({"model": "m", "prompt": "hi"})").json().at("count") == 2);
    }
  } while (std::ranges::next_permutation(members).found);
}

TEST_CASE("a member that names nobody is found again, however long it was away") {
  three_nodes cluster;
  cluster.nodes.erase("door");
  cluster.world.pass(1h);
  CHECK(cluster.nodes.at("a").status("nodes").size() == 2);
  CHECK_THAT(cluster.nodes.at("a").call("/status").body, mentions("cannot join door"));
  virtual_node& door = cluster.start("door", {});
  cluster.world.pass(6s);
  CHECK(door.status("instances").size() == 2);
}

TEST_CASE("a reply goes on at once when its node dies") {
  three_nodes cluster;
  cluster.nodes.erase(cluster.begin_reply());
  cluster.world.pass(2600ms);
  cluster.check_reply();
}

TEST_CASE("a reply goes on when its node is cut off, which frees the work and comes back") {
  three_nodes cluster;
  const std::string writer = cluster.begin_reply();
  cluster.network.cut_off(writer);
  cluster.world.pass(7s);
  cluster.check_reply();
  CHECK(cluster.nodes.at(writer).sees_all_idle());
  cluster.network.heal(writer);
  cluster.world.pass(2s);
  CHECK(cluster.door.status("instances").size() == 2);
  CHECK(cluster.door.sees_all_idle());
  cluster.check_reply();
}

TEST_CASE("a draining node finishes its reply if there is time, and otherwise moves it") {
  const duration timeout = GENERATE(duration(30s), duration(500ms));
  three_nodes cluster(timeout);
  virtual_node& leaving = cluster.nodes.at(cluster.begin_reply());
  leaving.start_draining();
  cluster.world.pass(1s);
  CHECK(leaving.ended.has_value() == (timeout < 1s));
  cluster.world.pass(2s);
  cluster.check_reply();
  CHECK(leaving.ended == "");
}

TEST_CASE("with nowhere to go, a stream ends in an error by its deadline") {
  three_nodes cluster;
  cluster.begin_reply();
  cluster.nodes.erase("a");
  cluster.nodes.erase("b");
  cluster.world.pass(20s);
  CHECK(cluster.reply->chunks().back().as_object().contains("error"));
  cluster.world.pass(12s);
  CHECK(cluster.door.call("/v1/completions", ask(1)).status == 503);
  CHECK(cluster.door.call("/v1/models").json().at("data").as_array().empty());
}

TEST_CASE("a dead front door's work is freed") {
  three_nodes cluster;
  const std::string writer = cluster.begin_reply();
  cluster.nodes.erase("door");
  CHECK(cluster.nodes.at(writer).sees_all_idle());
}

TEST_CASE("an instance that announces itself but has stalled loses its work, and says why") {
  struct freezing_engine final : engine {
    [[nodiscard]] engine_limits limits() const override { return small_limits(); }
    step_result run(const step& work) override {
      step_result result = inner.run(work);
      result.time = ++steps == 10 ? 1min : 10ms;
      return result;
    }
    scripted_engine inner{small_limits()};
    int steps = 0;
  };
  three_nodes cluster;
  cluster.start("b", {{"door"}, {[] { return std::make_unique<freezing_engine>(); }}});
  cluster.world.pass(1s);
  std::vector<std::shared_ptr<client_view>> replies(100);
  std::ranges::generate(replies, [&] { return cluster.door.send("/v1/completions", ask(20)); });
  cluster.world.pass(5200ms);
  CHECK_THAT(cluster.door.call("/status").body, mentions(R"("banned","reason":"it stalled)"));
  cluster.world.pass(1min);
  for (const auto& reply : replies)
    REQUIRE(reply->streamed_text() == expected_text("1234567", 20));
  CHECK(cluster.door.sees_all_idle());
}

TEST_CASE("a request that crashes every instance that it meets is stopped") {
  virtual_cluster cluster;
  int crashes = 0;
  const auto fragile = [&crashes] {
    return std::make_unique<scripted_engine>(small_limits(), [&crashes](const auto& tokens) {
      return tokens[0] == '!' && ++crashes > 0 ? throw device_error("poison") : 'x';
    });
  };
  virtual_node& door = cluster.start("door", {});
  for (const char* name : {"a", "b", "c", "d", "e", "f"})
    cluster.start(name, {{"door"}, {fragile}});
  cluster.world.pass(1s);
  CHECK(door.call("/v1/completions", ask(5, "!")).status == 500);
  CHECK(crashes == 4);
  CHECK(door.call("/v1/completions", ask(5)).streamed_text() == "xxxxx");
}

TEST_CASE("two models under one name are reported, and a front door keeps to one while it can") {
  virtual_cluster cluster;
  const auto saying = [](token_id letter) {
    return [letter] {
      return std::make_unique<scripted_engine>(small_limits(), [=](const auto&) { return letter; });
    };
  };
  virtual_node& door = cluster.start("door", {});
  for (const char* name : {"c", "b", "a"}) {
    cluster.start(name, {{"door"}, {saying(name[0])}, name});
    cluster.world.pass(1s);
  }
  CHECK(door.status("problems").size() == 2);
  for (int request = 0; request < 5; ++request)
    CHECK(door.call("/v1/completions", ask(2)).streamed_text() == "cc");
  cluster.nodes.erase("c");
  cluster.world.pass(1s);
  CHECK(door.call("/v1/completions", ask(2)).streamed_text() == "aa");
  CHECK(cluster.nodes.at("b").call("/v1/completions", ask(2)).streamed_text() == "bb");
}

TEST_CASE("under random faults no token is lost or repeated, and afterwards every page is free") {
  const std::vector<std::string> workers{"a", "b", "c"};
  const std::vector<std::string> actors{"link", "registry", "updater", "catalog", "balancer of m"};
  for (unsigned seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    virtual_cluster cluster;
    virtual_node& door = cluster.start("door", {workers});
    for (const std::string& name : workers)
      cluster.start(name, {workers, {worker}, "scripted", 200ms});
    cluster.world.pass(1s);

    std::vector<std::pair<std::shared_ptr<client_view>, std::string>> replies;
    // No more faults than one request may meet.
    for (int fault = 0; fault < 3; ++fault) {
      for (int request = 0; request < 6; ++request) {
        const std::string prompt(1 + random() % 40, static_cast<char>('a' + random() % 3));
        const std::size_t length = 20 + random() % 200;
        replies.emplace_back(door.send("/v1/completions", ask(length, prompt)),
                             expected_text(prompt, length));
      }
      cluster.world.pass(random() % 3 * 50ms);
      cluster.world.run_messages(random() % 30);
      const std::string& victim = workers[random() % workers.size()];
      virtual_node& node = cluster.nodes.at(victim);
      switch (random() % 6) {
      case 0:
        node.start_draining();
        cluster.world.pass(500ms);
        [[fallthrough]];
      case 1:
        cluster.start(victim, {workers, {worker}, "scripted", 200ms});
        break;
      case 2:
        cluster.network.cut_off(victim);
        cluster.world.pass(random() % 8 * 1s);
        cluster.network.heal(victim);
        break;
      case 3:
        node.crash(random() % 2 == 0 ? "device d0" : "instance of m on d0");
        break;
      default:
        (random() % 2 == 0 ? door : node).crash(actors[random() % actors.size()]);
      }
      cluster.world.run();
    }
    cluster.world.pass(15s);
    for (const auto& [reply, expected] : replies) {
      REQUIRE(reply->streamed_text() == expected);
      REQUIRE(reply->body.ends_with("[DONE]\n\n"));
    }
    for (auto& [name, node] : cluster.nodes) {
      REQUIRE(node.status("instances").size() == workers.size());
      REQUIRE(node.sees_all_idle());
    }
  }
}

TEST_CASE("every kind of frame comes through whole, infinities included") {
  const sequence work{{1, 2}, 2, 2, 9, 9, {3}, {.min_p = 1e-40F, .logit_bias = {{5, -0.0F}}}};
  const orders sent = round_trip(orders{
      {1, 2}, {3, 4}, {{5, {{{3, 4}, {0, 7}}}, work}}, {{6, 7}}, {8}, {{9, "m", "/p", "{}", 1}}});
  CHECK(sent.starts.at(0).stages.at(0).layers.end == 7);
  CHECK(sent.starts.at(0).work.sampling.min_p == 1e-40F);
  CHECK(std::signbit(sent.starts.at(0).work.sampling.logit_bias.at(0).value));
  CHECK(sent.relays.at(0).body == "{}");

  const std::vector<scored_token> tokens{{7, -INFINITY, {{8, -1.5F}}}};
  const step_report report = round_trip(
      step_report{.updates = {{1, 2, tokens, "x", requeue::moved}}, .relayed = {{.status = 429}}});
  CHECK((report.updates.at(0).tokens == tokens));
  CHECK(report.updates.at(0).requeued == requeue::moved);
  CHECK(report.relayed.at(0).status == 429);

  const instance_record record{.id = {"a/b.c", {1, 2}},
                               .state = instance_state::draining,
                               .load = {.backlogs = {{1, 2, 3, 4}}, .step_seconds = 0.25F},
                               .version = 9};
  CHECK(round_trip(record_news{{record}, 5000, {record}}).withdrawn.at(0) == record);
  for (const auto& details : std::vector<decltype(record.details)>{
           generator_details{.page_form = "p", .span_limits = {1, 2}},
           batcher_details{service_kind::byte_function, {.fallback = "f"}}, upstream_details{},
           declared_value{"v"}})
    CHECK((round_trip(record_news{{{.details = details}}}).declared.at(0).details == details));
  std::vector<float> floats(100'000, -INFINITY);
  floats.back() = 1e-40F;
  CHECK((round_trip(instance_traffic{.rows = {{.activations = {floats}}}})
             .rows.at(0)
             .activations.values == floats));
  CHECK(round_trip(node_hello{1, "a", "b:1"}).endpoint == "b:1");
  CHECK(round_trip(introductions{{"a:1"}}).endpoints.at(0) == "a:1");
  CHECK(round_trip(farewell{{1, 2}, true}).bounced);
  CHECK(round_trip(card_request{1, 2, "f", true}).cancels);
  CHECK(round_trip(card_reply{1, 2, "f", {'\0', '\xFF'}}).bytes.size() == 2);
  CHECK((round_trip(link_report{{{1, 2, 3}}, true}) == link_report{{{1, 2, 3}}, true}));
  CHECK(round_trip(bulk_chunk{1, 2, 3, parcel_state::whole, "x"}).state == parcel_state::whole);
  CHECK(round_trip(bulk_receipt{-5}).arrived_ns == -5);
  CHECK(encode_frame(heartbeat{}).size() == 1);
}

TEST_CASE("a frame that is cut, lengthened or of another protocol version is refused") {
  std::string hello = encode_frame(node_hello{1, "a", "b:1"});
  for (std::size_t size = 0; size < hello.size(); ++size)
    CHECK_THROWS_WITH(decode_frame(hello.substr(0, size)), mentions("malformed"));
  CHECK_THROWS_WITH(decode_frame(hello + "x"), mentions("malformed"));
  CHECK_THROWS_WITH(decode_frame("\x63"), mentions("malformed"));
  const std::string rows = encode_frame(instance_traffic{.rows = {{.activations = {{1, 2, 3}}}}});
  for (std::size_t size = 0; size < rows.size(); ++size)
    CHECK_THROWS_WITH(decode_frame(rows.substr(0, size)), mentions("malformed"));
  std::string news = encode_frame(record_news{.withdrawn = {{.details = upstream_details{}}}});
  const std::string other = encode_frame(record_news{.withdrawn = {{.details = declared_value{}}}});
  *std::ranges::mismatch(news, other).in1 = 4; // The index of its details.
  CHECK_THROWS_WITH(decode_frame(news), mentions("malformed"));
  hello[4] = 77;
  CHECK_THROWS_WITH(decode_frame(hello), mentions("protocol version 77"));
}
