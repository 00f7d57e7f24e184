#include "api/directory.hpp"
#include "api/parse_body.hpp"
#include "api/router.hpp"
#include "tests/actors/upstream/relay_desk.hpp"
#include "tests/support/catch.hpp"

#include <fmt/core.h>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

const std::string messages = "/v1/messages";
const std::string completions = "/v1/chat/completions";
const std::string image = R"([{"type":"image","source":{"type":"url","url":"a.png"}}])";
const relay_update no_route = whole(404, R"({"detail":"Not Found"})");

/// A relay dispatcher that is asked for Anthropic's messages, one request at a time.
struct bridge_desk : desk {
  bridge_desk() {
    policy.cancel(last_id);
    collect();
    ends.clear();
    const auto fingerprint = fingerprint_of(service_kind::upstream);
    known.set_node({.services = {{"served", {service_kind::upstream, fingerprint}}}}, now);
    known.set_view({{.id = {"served", {1}},
                     .instance = first_engine,
                     .fingerprint = fingerprint,
                     .state = instance_state::online,
                     .details = upstream_details{}}},
                   {}, now);
  }

  submit_relay read(const std::string& content, const std::string& path) {
    client = std::make_shared<recorded_client>();
    body = R"({"model":"served","max_tokens":9,"stream":true,)"
           R"("messages":[{"role":"user","content":)" +
           content + "}]}";
    return std::get<submit_relay>(
        route_request(known, {"POST", path, body}, client, {++last_id}).action);
  }

  void ask(address engine, const std::string& content = R"("Hi")",
           const std::string& path = messages) {
    submit(read(content, path));
    grant(engine);
  }

  /// Leaves `first_engine` with the chat completion of a new request.
  void ask_bridged() {
    ask(first_engine);
    hear(no_route);
    REQUIRE(sent.path == completions);
  }

  [[nodiscard]] bool has_whole_reply() const {
    return client->ends == 1 && client->events.starts_with("event: message_start") &&
           client->events.ends_with(event(R"({"type":"message_stop"})"));
  }

  directory known;
  request_id last_id = 1;
  std::string body;
};

} // namespace

TEST_CASE("an engine that lacks the route gets a chat completion, on the same lease") {
  bridge_desk front;
  front.ask(first_engine);
  CHECK(front.sent.path == messages);
  CHECK(front.sent.body == front.body);
  const lease_id lease = front.sent.lease;
  front.hear(no_route);
  CHECK(front.sent.path == completions);
  CHECK(front.sent.lease == lease);
  front.hear(streamed(role + token + GENERATE(finish + done, std::string(finish)), true));
  CHECK(front.has_whole_reply());
  REQUIRE(front.ends.size() == 1);
  CHECK(front.ends[0].outcome == lease_outcome::success);
}

TEST_CASE("a stream that an engine began as messages goes on as a chat completion") {
  bridge_desk front;
  front.identity = {engine_kind::llama_server, "weights"};
  front.ask(first_engine, R"("Hi"}],"thinking":{"type":"adaptive"},"metadata":{},"x":[{"y":1)");
  const auto block = [](int index, const char* type) {
    return event(fmt::format(
               R"({{"type":"content_block_start","index":{},"content_block":{{"type":"{}"}}}})",
               index, type)) +
           event(fmt::format(R"({{"type":"content_block_delta","index":{0},)"
                             R"("delta":{{"type":"{1}_delta","{1}":"{0}"}}}})",
                             index, type));
  };
  // llama-server leaves a thought open until the reply ends.
  const std::string begun = event(R"({"type":"message_start"})") + block(0, "thinking") +
                            event(R"({"type":"ping"})") + block(1, "text");
  front.hear(streamed(begun));
  front.hear(broken);
  front.grant(second_engine);
  for (const char* answer : {R"({"prompt":"p"})", R"({"tokens":[1]})",
                             R"({"prompt":"p<think>0</think>1"})", R"({"tokens":[1,2,3]})"})
    front.hear(whole(200, answer));
  CHECK(front.sent.path == completions);
  CHECK_THAT(front.sent.body, mentions(R"("content":"1","reasoning_content":"0")"));
  front.hear(streamed(role + token + finish + done, true));
  REQUIRE(front.client->events.starts_with(begun));
  const std::string rest = front.client->events.substr(begun.size());
  CHECK(rest.starts_with("event: content_block_stop\n" +
                         event(R"({"type":"content_block_stop","index":0})") +
                         "event: content_block_delta\n" +
                         event(R"({"type":"content_block_delta","index":1,)"
                               R"("delta":{"type":"text_delta","text":"a"}})")));
  CHECK(rest.ends_with(event(R"({"type":"message_stop"})")));
  front.ask(second_engine);
  CHECK(front.sent.path == messages);
}

TEST_CASE("a missing route is remembered for that engine and route, for a while") {
  bridge_desk front;
  front.ask_bridged();
  front.hear(streamed(token + done, true));
  front.ask(second_engine);
  CHECK(front.sent.path == messages);
  front.ask(first_engine, R"("Hi")", messages + "/count_tokens");
  CHECK(front.sent.path == messages + "/count_tokens");
  front.wait(relay_policy::lack_timeout - 1s);
  front.ask(first_engine);
  CHECK(front.sent.path == completions);
  front.hear(streamed(token + done, true));
  front.wait(1s);
  front.ask(first_engine);
  CHECK(front.sent.path == messages);
}

TEST_CASE("a 404 that a chat completion gets too teaches nothing") {
  bridge_desk front;
  front.ask_bridged();
  front.hear(no_route);
  CHECK(front.client->response.status == 404);
  CHECK_THAT(front.client->response.body, mentions("not_found_error"));
  front.ask(first_engine);
  CHECK(front.sent.path == messages);
}

TEST_CASE("engines with and without the route take over from each other") {
  bridge_desk front;
  front.ask_bridged();
  for (std::uint32_t round = 1; round < max_retries; ++round) {
    front.hear(streamed(role));
    front.hear(broken);
    front.grant(first_engine);
  }
  front.hear(broken);
  front.grant(second_engine);
  CHECK(front.sent.body == front.body);
  SECTION("one that has it") {
    const std::string own = "event: message_stop\n" + event(R"({"type":"message_stop"})");
    front.hear(streamed(own, true));
    CHECK(front.client->events == own);
  }
  SECTION("one that lacks it too, with no retry left") {
    front.hear(no_route);
    front.hear(streamed(token + done, true));
    CHECK(front.has_whole_reply());
  }
}

TEST_CASE("what cannot be a chat completion is refused only if no engine has the route") {
  bridge_desk front;
  front.ask(first_engine, image);
  front.hear(no_route);
  CHECK(front.ends.at(0).outcome == lease_outcome::cancelled);
  CHECK(front.asked.avoid == std::vector{first_engine});
  SECTION("another has") {
    front.grant(second_engine);
    front.hear(whole(200));
    CHECK(front.client->response.status == 200);
  }
  SECTION("none has") {
    front.grant(first_engine);
    CHECK(front.client->response.status == 400);
    CHECK_THAT(front.client->response.body, mentions("image"));
  }
}

TEST_CASE("a full engine's refusal stands before that of the translation") {
  bridge_desk front;
  front.ask(second_engine, image);
  front.hear(whole(429));
  front.grant(first_engine);
  front.hear(no_route);
  front.wait(relay_policy::refusal_timeout);
  CHECK(front.client->response.status == 429);
}

TEST_CASE("a limit that does not fit beside the prompt is left out, once") {
  const relay_update overflow = whole(
      400, R"({"message":"'max_tokens' or 'max_completion_tokens' is too large: 9. This model's )"
           R"(maximum context length is 20 tokens and your request has 15 input tokens"})");
  bridge_desk front;
  front.ask_bridged();
  CHECK(parse_body(front.sent.body).at("max_tokens") == 9);
  front.hear(overflow);
  CHECK_THAT(front.sent.body, !mentions("max_"));
  front.hear(overflow);
  CHECK_THAT(front.client->response.body, mentions("prompt is too long"));
}

TEST_CASE("an overflow in the error line of an older llama-server is a refusal") {
  bridge_desk front;
  front.ask_bridged();
  const std::string line = R"(error: {"code":400,"type":"exceed_context_size_error"})";
  const std::string stream = line + "\n\n" + done;
  for (int form = 0; form < 2; ++form) // With the limit on the reply, and without.
    front.hear(streamed(stream, true));
  CHECK(front.client->response.status == 400);
  CHECK_THAT(front.client->response.body, mentions("prompt is too long"));
}

TEST_CASE("a bridged stream that goes wrong ends with one error event") {
  bridge_desk front;
  front.ask_bridged();
  front.hear(streamed(token));
  front.hear(GENERATE(relay_update(broken), streamed("", true), streamed(event("{") + token + done),
                      streamed(event(R"({"error":{"message":"no memory"}})"), true),
                      streamed(event(R"({"type":"error","message":"no memory"})"), true),
                      streamed("error: {\"message\":\"no memory\"}\n\n" + done, true)));
  const std::string& events = front.client->events;
  CHECK(events.find("event: error") == events.rfind("event: "));
  CHECK(front.client->ends == 1);
  CHECK(front.policy.idle());
}

TEST_CASE("a bridged stream follows its client's pace, and ends when it leaves") {
  bridge_desk front;
  front.ask_bridged();
  front.client->keeps_up = false;
  for (std::size_t sent = 0; sent < relay_policy::credit_window_kib << 10; sent += token.size())
    front.hear(streamed(token));
  CHECK(front.credit == relay_policy::credit_window_kib);
  front.policy.resume(front.last_id, front.now);
  front.collect();
  CHECK(front.credit == 2 * relay_policy::credit_window_kib);
  front.policy.cancel(front.last_id);
  front.collect();
  CHECK(front.cancels == 1);
}

TEST_CASE("the chat completions that wait are bounded in size") {
  bridge_desk front;
  const submit_relay large = front.read('"' + std::string(8 << 20, 'a') + '"', messages);
  const auto submit_copy = [&](request_id id) {
    front.submit({id, messages, "{}", large.sink, "", large.bridge});
    return std::exchange(front.client->response.status, 0);
  };
  const request_id fitting = (relay_policy::max_bridged_bytes >> 23) - 1;
  for (request_id id = 1; id <= fitting; ++id)
    REQUIRE(submit_copy(id) == 0);
  CHECK(submit_copy(fitting + 1) == 429);
  front.policy.cancel(1);
  CHECK(submit_copy(fitting + 2) == 0);
}
