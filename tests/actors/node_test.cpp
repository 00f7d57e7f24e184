#include "actors/node/restart_limit.hpp"
#include "base/errors.hpp"
#include "tests/actors/virtual_node.hpp"
#include "tests/support/catch.hpp"

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <spdlog/spdlog.h>

#include <cmath>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

std::unique_ptr<engine> sound_engine() {
  spdlog::set_level(spdlog::level::off);
  return std::make_unique<scripted_engine>(small_limits());
}

/// Throws an `Error` at a sequence of `length` tokens.
template <class Error>
std::unique_ptr<engine> engine_failing_at(std::size_t length) {
  return std::make_unique<scripted_engine>(small_limits(), [length](const auto& tokens) {
    return tokens.size() == length ? throw Error("it broke") : mixing_script(tokens);
  });
}

std::string ask(int tokens, const char* stream = "true") {
  return fmt::format(R"({{"model": "m", "prompt": "1234567", "max_tokens": {}, "stream": {},
                         "stream_options": {{"include_usage": true}}}})",
                     tokens, stream);
}

std::string expected_text(std::size_t count) {
  const auto tokens = continuation({'1', '2', '3', '4', '5', '6', '7'}, count);
  return {tokens.begin(), tokens.end()};
}

bool is_idle(virtual_node& node) {
  return std::ranges::all_of(
      node.call("/status").json().at("instances").as_array(), [](auto& each) {
        return each.at("running") == 0 && each.at("waiting") == 0 &&
               each.at("kv_used_tokens") == 0 && each.at("state") == "online";
      });
}

template <class Message>
Message round_trip(Message sent) {
  std::vector<char> bytes;
  caf::binary_serializer out(nullptr, bytes);
  REQUIRE(!out(sent));
  Message received;
  caf::binary_deserializer in(nullptr, bytes);
  REQUIRE(!in(received));
  REQUIRE(in.remaining() == 0);
  return received;
}

} // namespace

TEST_CASE("a node is alive at once, and ready only when its model is") {
  virtual_node node;
  CHECK(node.call("/health").status == 200);
  CHECK(node.call("/ready").status == 503);
  CHECK_THAT(node.call("/v1/completions", ask(1)).body, mentions("still loading"));
  node.deploy({sound_engine});
  CHECK(node.call("/ready").status == 200);
  node.pass(1h);
  CHECK(node.call("/v1/completions", ask(600)).streamed_text() == expected_text(600));
}

TEST_CASE("a stream ends with its finish, then its usage, then [DONE]") {
  virtual_node node;
  node.deploy({sound_engine});
  const client_view reply = node.call("/v1/completions", ask(5));
  const auto chunks = reply.chunks();
  REQUIRE(chunks.size() == 6);
  CHECK(chunks[4].at("choices").at(0).at("finish_reason") == "length");
  CHECK(chunks[5].at("choices").as_array().empty());
  CHECK(chunks[5].at("usage").at("total_tokens") == 12);
  CHECK(reply.body.ends_with("\n\ndata: [DONE]\n\n"));
  CHECK(node.call("/v1/completions", ask(5, "false")).json().at("choices").at(0).at("text") ==
        reply.streamed_text().c_str());
}

TEST_CASE("a reply survives the crash of an actor at any moment") {
  const std::string victim =
      GENERATE("registry", "updater", "link", "balancer of m", "device d0", "instance of m on d0");
  for (std::size_t moment = 0; moment < 40; ++moment) {
    INFO(victim << " after " << moment << " messages");
    virtual_node node;
    node.deploy({sound_engine});
    const auto reply = node.send("/v1/completions", ask(20));
    node.run_messages(moment);
    REQUIRE(!reply->ended);
    node.crash(victim);
    node.pass(3s);
    REQUIRE(reply->streamed_text() == expected_text(20));
    REQUIRE(reply->chunks().back().at("usage").at("completion_tokens") == 20);
    REQUIRE(is_idle(node));
  }
}

TEST_CASE("a gateway's crash leaves running replies alone") {
  virtual_node node;
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(20));
  node.run_messages(20);
  node.crash("gateway");
  node.run();
  CHECK(reply->streamed_text() == expected_text(20));
  CHECK(node.call("/ready").status == 200);
}

TEST_CASE("a dispatcher's crash ends its streams with an error, and frees their work") {
  virtual_node node;
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(900));
  node.run_messages(40);
  node.crash("dispatcher of m");
  node.run();
  CHECK(reply->chunks().back().as_object().contains("error"));
  CHECK(is_idle(node));
  CHECK(node.call("/v1/completions", ask(3)).streamed_text() == expected_text(3));
}

TEST_CASE("an actor that keeps crashing stops the node, but rare crashes never do") {
  virtual_node node;
  node.deploy({sound_engine});
  for (int crash = 0; crash < 20; ++crash) {
    node.crash("registry");
    node.pass(restart_limit::window);
  }
  for (std::size_t crash = 0; crash <= restart_limit::most; ++crash) {
    REQUIRE(node.failure.empty());
    node.crash("registry");
    node.run();
  }
  CHECK_THAT(node.failure, mentions("registry keeps crashing"));
}

TEST_CASE("a device that fails for good is withdrawn, and its replies go on elsewhere") {
  virtual_node node;
  bool broken = false;
  node.deploy({sound_engine, [&broken] {
                 if (std::exchange(broken, true))
                   throw device_error("still broken");
                 return engine_failing_at<device_error>(12);
               }});
  const auto first = node.send("/v1/completions", ask(20));
  const auto second = node.send("/v1/completions", ask(20));
  node.run();
  CHECK(first->streamed_text() == expected_text(20));
  CHECK(second->streamed_text() == expected_text(20));
  CHECK(node.call("/status").json().at("instances").as_array().size() == 1);
  CHECK(node.call("/ready").status == 200);
  CHECK(node.failure.empty());
}

TEST_CASE("a step that throws fails its requests and nothing else") {
  virtual_node node;
  node.deploy({[] { return engine_failing_at<std::runtime_error>(12); }});
  const client_view reply = node.call("/v1/completions", ask(20, "false"));
  CHECK(reply.status == 500);
  CHECK_THAT(reply.body, mentions("it broke"));
  CHECK(node.call("/v1/completions", ask(3)).streamed_text() == expected_text(3));
}

TEST_CASE("a model that cannot load stops the node with the cause") {
  virtual_node node;
  node.deploy({[]() -> std::unique_ptr<engine> { throw std::runtime_error("no room"); }});
  CHECK(node.failure == "no room");
}

TEST_CASE("a client that leaves at any moment frees its work and bans nobody") {
  virtual_node node;
  node.deploy({sound_engine});
  for (std::size_t moment = 1; moment < 30; ++moment) {
    const auto reply = node.send("/v1/completions", ask(1000));
    node.run_messages(moment);
    reply->events.left();
    node.run();
    REQUIRE(reply->streamed_text().size() < 30);
    REQUIRE(is_idle(node));
  }
}

TEST_CASE("stopping answers everyone") {
  virtual_node node;
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(1000, "false"));
  node.run_messages(30);
  node.stop();
  CHECK(reply->status == 503);
}

TEST_CASE("packets and records come through CAF's serializer whole, infinities included") {
  sequence work{{1, 2}, 2, 2, 9, 9, {3}, {.seed = 4, .min_p = 1e-40F, .logit_bias = {{5, -0.0F}}}};
  const orders sent =
      round_trip(orders{{1, 2}, {3, 4}, {{5, {{{3, 4}, {0, 7}}}, work}}, {{6, 7}}, {8}});
  CHECK(sent.starts.at(0).stages.at(0).layers.end == 7);
  CHECK(sent.starts.at(0).work.sampling.min_p == 1e-40F);
  CHECK(std::signbit(sent.starts.at(0).work.sampling.logit_bias.at(0).value));
  CHECK(sent.cancels == std::vector<lease_id>{8});

  const std::vector<scored_token> tokens{{7, -INFINITY, {{8, -1.5F}}}};
  CHECK((round_trip(step_report{.updates = {{1, 2, tokens, "x"}}}).updates.at(0).tokens == tokens));
  const instance_record record = round_trip(instance_record{.id = {"a/b.c", {1, 2}}, .version = 9});
  CHECK(record.id == uid{"a/b.c", {1, 2}});
  CHECK(record.version == 9);
}
