#include "api/parse_body.hpp"
#include "api/relay/continuation/prefilled_request.hpp"
#include "api/relay/continuation/stream_events.hpp"
#include "api/relay/engine_json.hpp"
#include "tests/actors/upstream/relay_desk.hpp"
#include "tests/support/catch.hpp"

#include <boost/json/serialize.hpp>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

namespace json = boost::json;

std::string delta(const char* key, const std::string& words) {
  return event(R"({"choices":[{"delta":{")" + std::string(key) +
               "\":" + json::serialize(json::string_view(words)) + "}}]}");
}

std::string text(const std::string& words) {
  return delta("content", words);
}

std::string thought(const std::string& words) {
  return delta("reasoning_content", words);
}

/// A chat whose llama-server has sent `events`, and has then been lost.
struct broken_desk : desk {
  explicit broken_desk(const std::string& events, const std::string& fields = "")
      : desk({}, R"({"stream":true,)" + fields + R"("messages":[{"role":"user"}]})") {
    identity = {engine_kind::llama_server, "weights"};
    grant(first_engine);
    hear(streamed(role + events));
    hear(broken);
  }

  /// Grants an engine whose template makes `ending` of the prefilled message. A token is a byte.
  void offer(const std::string& ending, address engine = second_engine) {
    grant(engine);
    for (const std::string& prompt : {std::string("assistant:"), "assistant:" + ending}) {
      REQUIRE(sent.path == "/apply-template");
      hear(whole(200, serialize(json::object{{"prompt", prompt}})));
      REQUIRE(sent.path == "/tokenize");
      hear(whole(200, R"({"tokens":)" + serialize(json::array(prompt.size(), 0)) + "}"));
    }
  }

  [[nodiscard]] bool goes_on() const { return !sent.is_check && starts > 1; }
  [[nodiscard]] bool has_error() const {
    return client->ends == 1 && client->events.find("broke off: reset") != std::string::npos;
  }
  [[nodiscard]] sent_reply reply() const {
    sent_reply seen;
    for (const stream_event& each : split_events(client->events))
      seen.note(engine_json::parsed(each.data));
    return seen;
  }
};

} // namespace

TEST_CASE("a successor is used only if its prompt ends within the reply") {
  const auto [events, ending, is_used] = GENERATE(table<std::string, std::string, bool>(
      {{text("a b"), "a b", true},
       {text(" a b\n"), "a b", true},
       {text("a b"), "<think></think>a b", true},
       {thought("hm"), "<think>hm", true},
       {thought("hm") + text("a"), "<think>hm</think>a", true},
       {text("a b"), "a b<end>", false},
       {text("a b"), "a b\n", false},
       {text("assistant:"), "assistant:<end>assistant:", false},
       {text("<think>hm"), "<think></think><think>hm", false},
       {text("hm"), "\n\n</think>\n\nhm", false},
       {text("hm</think>a"), "\nhm</think>a", true},
       {text("</p>"), "</p>", true},
       {thought("hm"), "<think>hm</think>", false},
       {thought("hm") + text("a"), "a", false}}));
  CAPTURE(events, ending);
  broken_desk front(events);
  CHECK(front.asked.engine == front.identity);
  front.offer(ending);
  CHECK(front.goes_on() == is_used);
  front.wait(relay_policy::successor_timeout);
  CHECK(front.has_error() == !is_used);
  CHECK(front.bans.empty());
}

TEST_CASE("a successor that will not do is passed over for another") {
  broken_desk front(text("ab"), R"("max_tokens":5,"min_tokens":1,)");
  front.offer("ab");
  front.hear(GENERATE(whole(429), whole(400), streamed(role + thought("c") + done, true)));
  CHECK(front.ends.back().outcome == lease_outcome::cancelled);
  CHECK(front.asked.avoid == std::vector{first_engine, second_engine});
  front.offer("ab", {3, 10});
  CHECK_THAT(front.sent.body, mentions(R"("max_tokens":3,"min_tokens":0,)"));
  front.hear(streamed(role + text("c") + finish + done, true));
  CHECK(front.client->events == role + text("ab") + text("c") + finish + done);
}

TEST_CASE("a reply is not continued within a call, beside another choice, or after its end") {
  const std::string last = GENERATE(
      event(R"({"choices":[{"delta":{"tool_calls":[{"index":0}]}}]})"),
      event(R"({"choices":[{"index":1,"delta":{"content":"b"}}]})"),
      event(R"({"choices":[{"delta":{"audio":"AA"}}]})"), thought("late"), std::string(finish));
  CHECK(broken_desk(text("a") + last).has_error());
}

TEST_CASE("an engine's error before any text is passed on as it is") {
  const std::string error = event(R"({"error":{"message":"no memory"}})");
  desk front({}, R"({"stream":true,"messages":[{"role":"user"}]})");
  front.identity = {engine_kind::llama_server, "weights"};
  front.grant(first_engine);
  front.hear(streamed(error, true));
  CHECK(front.client->events == error);
  CHECK(front.client->ends == 1);
}

TEST_CASE("only a request with one free reply can be prefilled") {
  const auto allows = [](const std::string& fields) {
    return can_be_prefilled(parse_body("{" + fields + R"(,"messages":[{}]})").as_object(), true);
  };
  for (const char* fields : {R"("n":1)", R"("response_format":{"type":"text"})", R"("grammar":"")",
                             R"("tools":[{}],"tool_choice":"auto")", R"("echo":false)"})
    CHECK(allows(fields));
  for (const char* fields :
       {R"("n":2)", R"("response_format":{"type":"json_schema"})", R"("grammar":"root")",
        R"("json_schema":{})", R"("tool_choice":"required")", R"("tool_choice":{})",
        R"("structured_outputs":{"regex":"a"})", R"("echo":true)"})
    CHECK_FALSE(allows(fields));
}

TEST_CASE("a prefill that the successor echoes is not repeated") {
  broken_desk front(thought("hm") + text("a") + text("b"));
  front.offer("<think>hm</think>ab");
  front.hear(streamed(
      role + event(R"({"choices":[{"delta":{"reasoning_content":"hm","content":"abc"}}]})") +
      text("ab")));
  CHECK(front.reply().thought == "hm");
  CHECK(front.reply().text == "abcab");
}

TEST_CASE("a stop string that lies across the seam ends the reply") {
  broken_desk front(text("a ST"), R"("stop":"STOP","stream_options":{"include_usage":true},)");
  front.offer("a ST");
  front.hear(streamed(role + text("O")));
  CHECK(front.reply().text == "a ST");
  SECTION("it does") {
    front.hear(streamed(text("P!") + text("more")));
    CHECK(front.reply().text == "a ST");
    CHECK_THAT(front.client->events, mentions(R"("finish_reason":"stop")"));
    CHECK_THAT(front.client->events, mentions(R"("prompt_tokens":10,"completion_tokens":6)"));
    CHECK(front.client->events.ends_with(done));
    CHECK(front.cancels == 2); // The lost engine, and then its successor.
    CHECK(front.policy.idle());
  }
  SECTION("it does not") {
    front.hear(streamed(text("NE")));
    CHECK(front.reply().text == "a STONE");
  }
  SECTION("the reply ends first") {
    front.hear(streamed(finish + done, true));
    CHECK(front.reply().text == "a STO");
  }
}

TEST_CASE("a reply that breaks every engine is given up") {
  broken_desk front(text("a"));
  std::string sent = "a";
  for (std::uint64_t node = 2; node < 2 + max_retries; ++node) {
    REQUIRE(front.client->ends == 0);
    front.offer(sent, {node, 10});
    front.hear(streamed(text("b")));
    front.hear(broken);
    sent += "b";
  }
  CHECK(front.has_error());
  CHECK(front.policy.idle());
}
