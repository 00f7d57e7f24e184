#include "actors/node/restart_limit.hpp"
#include "api/directory.hpp"
#include "base/errors.hpp"
#include "tests/actors/virtual_node.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

std::unique_ptr<engine> sound_engine() {
  return std::make_unique<scripted_engine>(small_limits());
}

/// Throws an `Error` at a sequence of `length` tokens.
template <class Error>
std::unique_ptr<engine> engine_failing_at(std::size_t length) {
  return std::make_unique<scripted_engine>(small_limits(), [length](const auto& tokens) {
    return tokens.size() == length ? throw Error("it broke") : mixing_script(tokens);
  });
}

/// Computes nothing, in the time that `time` gives for a step's tokens.
class timed_engine final : public engine {
public:
  explicit timed_engine(std::function<duration(std::size_t)> time) : time_(std::move(time)) {}

  [[nodiscard]] engine_limits limits() const override { return small_limits(); }
  step_result run(const step& work) override {
    return {.time = time_(work.entries()[0].tokens.size())};
  }

private:
  std::function<duration(std::size_t)> time_;
};

std::string expected_text(std::size_t count) {
  return test::expected_text("1234567", count);
}

} // namespace

TEST_CASE("a node is alive at once, and ready only when its model is") {
  virtual_world world;
  virtual_node node(world);
  CHECK(node.call("/health").status == 200);
  CHECK(node.call("/ready").status == 503);
  CHECK_THAT(node.call("/v1/completions", ask(1)).body, mentions("still loading"));
  node.deploy({sound_engine});
  CHECK(node.call("/ready").status == 200);
  world.pass(1h);
  CHECK(node.call("/v1/completions", ask(600)).streamed_text() == expected_text(600));
}

TEST_CASE("a node with two devices is ready only once it has heard of both instances") {
  const auto record_of = [](std::uint32_t device) {
    return instance_record{.id = {"m", {device}}, .instance = {1, device + 1}, .fingerprint = "f"};
  };
  directory known;
  known.set_node({.incarnation = 1,
                  .loaded = true,
                  .services = {{"m", {.fingerprint = "f", .own = true, .loaded_devices = 2}}}},
                 {});
  known.set_view({record_of(0)}, {}, {});
  CHECK_THAT(known.why_not_ready(), mentions("still starting"));
  known.set_view({record_of(0), record_of(1)}, {}, {});
  CHECK(known.why_not_ready().empty());
  known.set_view({record_of(1)}, {}, {}); // The other is being restarted.
  CHECK(known.why_not_ready().empty());
}

TEST_CASE("a node never calls its own instance idle while a reply runs there") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(200));
  while (reply->body.empty())
    world.run_messages(1);
  const auto status = node.send("/status");
  while (!status->ended)
    world.run_messages(1);
  REQUIRE(!reply->ended);
  CHECK(status->json().at("instances").at(0).at("running") == 1);
}

TEST_CASE("a stream ends with its finish, then its usage, then [DONE]") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  const client_view reply = node.call("/v1/completions", ask(5));
  const auto chunks = reply.chunks();
  REQUIRE(chunks.size() == 6);
  CHECK(chunks[4].at("choices").at(0).at("finish_reason") == "length");
  CHECK(chunks[5].at("choices").as_array().empty());
  CHECK(chunks[5].at("usage").at("total_tokens") == 12);
  CHECK(reply.body.ends_with("\n\ndata: [DONE]\n\n"));
  CHECK(node.call("/v1/completions", ask(5, "1234567", false))
            .json()
            .at("choices")
            .at(0)
            .at("text") == reply.streamed_text().c_str());
}

TEST_CASE("a reply survives the crash of an actor at any moment") {
  const std::string victim = GENERATE("registry", "updater", "catalog", "link", "balancer of m",
                                      "device d0", "instance of m on d0");
  for (std::size_t moment = 0; moment < 40; ++moment) {
    INFO(victim << " after " << moment << " messages");
    virtual_world world;
    virtual_node node(world);
    node.deploy({sound_engine});
    const auto reply = node.send("/v1/completions", ask(20));
    world.run_messages(moment);
    REQUIRE(!reply->ended);
    node.crash(victim);
    world.pass(3s);
    REQUIRE(reply->streamed_text() == expected_text(20));
    REQUIRE(reply->chunks().back().at("usage").at("completion_tokens") == 20);
    REQUIRE(node.sees_all_idle());
  }
}

TEST_CASE("a gateway's crash leaves running replies alone") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(20));
  world.run_messages(20);
  node.crash("gateway");
  world.run();
  CHECK(reply->streamed_text() == expected_text(20));
  CHECK(node.call("/ready").status == 200);
}

TEST_CASE("a dispatcher's crash ends its streams with an error, and frees their work") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(900));
  world.run_messages(40);
  node.crash("dispatcher of m");
  world.run();
  CHECK(reply->chunks().back().as_object().contains("error"));
  CHECK(node.sees_all_idle());
  CHECK(node.call("/v1/completions", ask(3)).streamed_text() == expected_text(3));
}

TEST_CASE("an actor that keeps crashing stops the node, but rare crashes never do") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  for (int crash = 0; crash < 20; ++crash) {
    node.crash("registry");
    world.pass(restart_limit::window);
  }
  for (std::size_t crash = 0; crash <= restart_limit::most; ++crash) {
    REQUIRE(!node.ended);
    node.crash("registry");
    world.run();
  }
  CHECK_THAT(node.ended.value(), mentions("registry keeps crashing"));
}

TEST_CASE("a device that fails for good is withdrawn, and its replies go on elsewhere") {
  virtual_world world;
  virtual_node node(world);
  bool broken = false;
  node.deploy({sound_engine, [&broken] {
                 if (std::exchange(broken, true))
                   throw device_error("still broken");
                 return engine_failing_at<device_error>(20);
               }});
  std::vector<std::shared_ptr<client_view>> replies(12);
  std::ranges::generate(replies, [&] { return node.send("/v1/completions", ask(20)); });
  world.run();
  for (const auto& reply : replies)
    CHECK(reply->streamed_text() == expected_text(20));
  CHECK(node.status("instances").size() == 1);
  CHECK(node.call("/ready").status == 200);
  CHECK(!node.ended);
}

TEST_CASE("a step that throws fails its requests and nothing else") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({[] { return engine_failing_at<std::runtime_error>(20); }});
  const client_view reply = node.call("/v1/completions", ask(20, "1234567", false));
  CHECK(reply.status == 500);
  CHECK_THAT(reply.body, mentions("it broke"));
  CHECK(node.call("/v1/completions", ask(3)).streamed_text() == expected_text(3));
}

TEST_CASE("a model that cannot load stops the node with the cause") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({[]() -> std::unique_ptr<engine> { throw std::runtime_error("no room"); }});
  CHECK(node.ended == "no room");
}

TEST_CASE("a client that leaves at any moment frees its work and bans nobody") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  for (std::size_t moment = 1; moment < 30; ++moment) {
    const auto reply = node.send("/v1/completions", ask(1000));
    world.run_messages(moment);
    reply->events.left();
    world.run();
    REQUIRE(reply->streamed_text().size() < 30);
    REQUIRE(node.sees_all_idle());
  }
}

TEST_CASE("stopping answers everyone") {
  virtual_world world;
  virtual_node node(world);
  node.deploy({sound_engine});
  const auto reply = node.send("/v1/completions", ask(1000, "1234567", false));
  world.run_messages(30);
  node.stop();
  CHECK(reply->status == 503);
}

TEST_CASE("a node that drains refuses new requests, finishes the admitted ones, and ends") {
  virtual_world world;
  virtual_node node(world);
  node.deploy(
      {[] { return std::make_unique<scripted_engine>(small_limits(), mixing_script, 10ms); }});
  const auto reply = node.send("/v1/completions", ask(300));
  world.run_messages(1);
  node.start_draining();
  world.pass(1s);
  CHECK(node.call("/ready").status == 503);
  CHECK(node.call("/v1/completions", ask(1)).status == 503);
  CHECK(node.status("instances").at(0).at("state") == "draining");
  world.pass(2100ms);
  CHECK(reply->streamed_text() == expected_text(300));
  CHECK(node.ended == "");
}

TEST_CASE("one interrupted step of a warm-up does not mislead about the speed") {
  const int interrupted = GENERATE(range(0, 5));
  const auto make = [interrupted] {
    return std::make_unique<timed_engine>([interrupted, steps = 0](std::size_t tokens) mutable {
      return 10ms + tokens * 1ms + (steps++ == interrupted ? 1s : 0s);
    });
  };
  virtual_world world;
  virtual_node node(world);
  node.deploy({make});
  CHECK(node.status("instances").at(0).at("prompt_tokens_per_s").as_double() == Approx(1000));
}
