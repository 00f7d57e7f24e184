#include "actors/upstream/upstream_policy.hpp"
#include "api/directory.hpp"
#include "api/parse_body.hpp"
#include "api/relay/engine_usage.hpp"
#include "api/relay/text_prefixes.hpp"
#include "tests/actors/upstream/relay_desk.hpp"
#include "tests/support/catch.hpp"

#include <utility>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

/// An upstream instance that has read its engine's list of models.
struct stand {
  stand() {
    policy.follow("here", draining::no);
    list(R"({"data":[{"id":"own","max_model_len":99}]})");
  }

  upstream_decisions decide() {
    upstream_decisions decided = policy.take_decisions(now);
    records = decided.records.value_or(records);
    return decided;
  }

  void list(std::string body) {
    now += upstream_policy::health_period;
    const net::transfer_id check = decide().transfers.starts.begin()->first;
    policy.receive({{check, {net::http_head{200}, std::move(body), true}}}, now);
    decide();
  }

  net::transfer_id relay(address dispatcher, lease_id lease) {
    policy.apply({.from = dispatcher, .relays = {{lease, "served", "/v1/completions", "{}", 1}}});
    return decide().transfers.starts.begin()->first;
  }

  upstream_policy policy{{"http://u:p@engine/v1", "", {{"own", "served"}}}, first_engine, 3};
  instant now{1h};
  std::vector<instance_record> records;
};

} // namespace

TEST_CASE("renaming a model changes no other byte") {
  CHECK(with_model(R"( {"a":"\"model\":\\", "mod\u0065l" : "x" ,"b":[{"model":1}],"n":1.10e0} )",
                   "y\"") ==
        R"( {"a":"\"model\":\\", "mod\u0065l" : "y\"" ,"b":[{"model":1}],"n":1.10e0} )");
  CHECK(with_model(R"({"model":"a","model":"b"})", "c") == R"({"model":"c","model":"c"})");
  CHECK(with_model(R"({"response":{"model":"a"}})", "c") == R"({"response":{"model":"c"}})");
  for (const char* other : {"", "[DONE]", "{}", R"({"model":"a")", R"({"model":"a\)", "<html>"})
    CHECK(with_model(other, "c") == other);
}

TEST_CASE("the newer name of the limit is copied to the older") {
  CHECK(with_both_limits(R"({"max_completion_tokens":3 })") ==
        R"({"max_completion_tokens":3,"max_tokens":3 })");
  CHECK(with_both_limits(R"({"max_tokens":null,"max_completion_tokens":3})") ==
        R"({"max_tokens":3,"max_completion_tokens":3})");
  const std::string unset = R"({"max_tokens":5,"max_completion_tokens":null})";
  CHECK(with_both_limits(unset) == unset);
}

TEST_CASE("the client gets the same whole events wherever the stream is cut") {
  const std::string sent = ": ping\r\n\r\n" + role + "data:{\"model\":\"own\"}\r\n\r\n: ping\r\r" +
                           event(R"({"usage":{"total_tokens":12}})") + "data: [DONE]";
  const std::string expected = role + event(R"({"model":"served"})") + ": ping\n\n" +
                               event(R"({"usage":{"total_tokens":12}})") + done;
  for (std::size_t cut = 0; cut < sent.size(); ++cut) {
    desk front;
    front.grant(first_engine);
    front.hear(streamed(sent.substr(0, cut)));
    CHECK((front.client->events.empty() || front.client->events.ends_with("\n\n")));
    front.hear({.bytes = sent.substr(cut), .last = true});
    CHECK(front.client->events == expected);
    CHECK(front.client->ends == 1);
    CHECK(front.ends.at(0).outcome == lease_outcome::success);
    CHECK(front.ends.at(0).size == 12);
    CHECK(front.cancels == 0);
  }
}

TEST_CASE("a stream is whole only with a finish or its closing event") {
  const auto [ending, is_whole] =
      GENERATE(table<std::string, bool>({{finish, true},
                                         {done, true},
                                         {event(R"({"type":"response.completed"})"), true},
                                         {"", false},
                                         {R"(data: {"choices":[{"finish_reason":"stop")", false}}));
  desk front;
  front.grant(first_engine);
  front.hear(streamed(token + ending, true));
  if (is_whole)
    CHECK(front.client->events == token + ending);
  else
    CHECK(front.client->events.starts_with(token + R"(data: {"error":)"));
  CHECK(front.ends.at(0).outcome == (is_whole ? lease_outcome::success : lease_outcome::failure));
  CHECK(front.policy.idle());
}

TEST_CASE("an engine that fails before its first token is replaced unnoticed") {
  desk front;
  front.grant(first_engine);
  front.hear(streamed(role));
  const bool is_lost = GENERATE(true, false);
  front.hear(is_lost ? broken : streamed(event(R"({"error":{"code":500}})"), true));
  CHECK((front.ends.at(0).outcome == lease_outcome::failure) == is_lost);
  CHECK(front.bans.empty());
  front.grant(second_engine);
  front.hear(streamed(role + token + done, true));
  CHECK(front.client->events == role + token + done);
  CHECK(front.bans.size() == (is_lost ? 0U : 1U));
}

TEST_CASE("a request that fails everywhere bans nobody") {
  desk front;
  for (std::uint64_t node = 1; node <= max_retries + 1; ++node) {
    front.grant({node, 10});
    front.hear(whole(500, "no images"));
    CHECK(front.ends.back().outcome == lease_outcome::cancelled);
  }
  CHECK(front.client->response.body == "no images");
  CHECK(front.bans.empty());
}

TEST_CASE("a stalled engine keeps a request until another is granted") {
  desk front;
  front.grant(first_engine);
  front.hear({.stalled = true});
  CHECK(front.asked.lease != front.sent.lease);
  CHECK(front.asked.avoid == std::vector{first_engine});
  CHECK(front.asked.must_avoid);
  front.wait(30s);
  CHECK(front.cancels == 0);
  const bool recovers = GENERATE(true, false);
  if (recovers)
    front.hear({});
  front.grant(second_engine);
  CHECK(front.starts == (recovers ? 1U : 2U));
  CHECK(front.cancels == (recovers ? 0U : 1U));
  front.hear(whole(200));
  CHECK(front.client->response.status == 200);
}

TEST_CASE("a stream is asked for usage that its client does not see, unless the engine objects") {
  const std::string usage = event(R"({"choices":[],"usage":{"prompt_tokens":7}})");
  desk front;
  front.grant(first_engine);
  CHECK(front.sent.body == R"({"stream":true,"stream_options":{"include_usage":true}})");
  SECTION("it counts") {
    front.hear(streamed(token + usage + done, true));
    CHECK(front.client->events == token + done);
    CHECK(front.ends.at(0).size == 7);
  }
  SECTION("its other chunks are as if it had not been asked") {
    const std::string choices = R"("choices":[{"delta":{"content":"a"}}])";
    const std::string counted = event("{" + choices + R"(,"usage":{"prompt_tokens":7}})");
    front.hear(streamed(event("{" + choices + R"(, "usage": null})") +
                        event(R"({"usage":{"prompt_tokens":0}, )" + choices + "}") + counted));
    CHECK(front.client->events == token + token + counted);
  }
  SECTION("it proves to be a llama-server, whose timings would be hidden") {
    front.hear(streamed(token + event(R"({"choices":[],"usage":{},"timings":{}})") + done, true));
    front.submit(
        {2, "/v1/completions", R"({"stream":true})", make_relay_reply(front.client, openai_error)});
    front.grant(first_engine);
    CHECK(front.sent.body == R"({"stream":true})");
  }
  SECTION("it objects") {
    front.hear(whole(422));
    CHECK(front.sent.body == R"({"stream":true})");
    front.hear(streamed(token + done, true));
    front.submit(
        {2, "/v1/completions", R"({"stream":true})", make_relay_reply(front.client, openai_error)});
    front.grant(first_engine);
    CHECK(front.sent.body == R"({"stream":true})");
  }
  for (const char* options : {R"({"include_usage":true})", R"({"other":1})", "3"})
    CHECK_FALSE(
        asking_for_usage(R"({"stream":true,"stream_options":)" + std::string(options) + "}"));
}

TEST_CASE("the null usage that SGLang always writes is kept") {
  const std::string chunk = event(R"({"choices":[{"delta":{"content":"a"}}],"usage":null})");
  desk front;
  front.identity = {engine_kind::sglang};
  front.grant(first_engine);
  front.hear(streamed(chunk + event(R"({"choices":[],"usage":{"prompt_tokens":7}})")));
  CHECK(front.client->events == chunk);
}

TEST_CASE("usage is read in every protocol") {
  for (const char* reply :
       {R"({"usage":{"prompt_tokens":9,"completion_tokens":2,)"
        R"("prompt_tokens_details":{"cached_tokens":4}}})",
        R"({"timings":{"cache_n":4,"prompt_n":5,"predicted_n":2}})",
        R"({"message":{"usage":{"input_tokens":5,"cache_read_input_tokens":4,"output_tokens":2}}})",
        R"({"response":{"usage":{"input_tokens":9,"output_tokens":2,)"
        R"("input_tokens_details":{"cached_tokens":4}}}})"}) {
    const token_usage usage = usage_in(parse_body(reply)).value();
    CHECK(std::vector{usage.prompt, usage.cached, usage.completion} ==
          std::vector<std::uint64_t>{9, 4, 2});
  }
}

TEST_CASE("a chat's next turn has its prefixes, unless the salt differs") {
  const std::string text(200, 'a');
  const auto prefixes = [](const std::string& members, const char* path = "/v1/messages") {
    return text_prefixes(path, json_fields(parse_body("{" + members + "}"), ""));
  };
  const std::string first = R"("messages":[{"role":"user","content":[{"type":"text",)"
                            R"("cache_control":{"ttl":"1h"},"text":")" +
                            text + R"("}]}])";
  const std::string second =
      R"("messages":[{"role":"user","content":")" + text + R"("},{"content":")" + text + R"("}])";
  CHECK(prefixes(first).size() == 3);
  CHECK(prefixes(second).at(2) == prefixes(first).at(2));
  CHECK(prefixes(second + R"(,"cache_salt":"s")").at(0) != prefixes(first).at(0));
  CHECK(prefixes(first, "/v1/embeddings").empty());
}

TEST_CASE("after the first token a lost engine ends the stream with an error") {
  desk front;
  front.grant(first_engine);
  front.hear(streamed(token));
  front.policy.lose_instances({second_engine.node}, false, front.now);
  CHECK(front.client->ends == 0);
  front.policy.lose_instances({first_engine.node}, false, front.now);
  CHECK(front.client->events.starts_with(token + R"(data: {"error":)"));
  CHECK(front.client->ends == 1);
}

TEST_CASE("retries are limited, but bounces and moves are free") {
  desk front;
  for (int round = 0; round < 10; ++round) {
    front.grant(first_engine);
    front.hear({.requeued = requeue::moved});
    CHECK(front.ends.back().outcome == lease_outcome::cancelled);
    front.grant(second_engine);
    front.policy.lose_instances(second_engine, true, front.now);
    front.collect();
  }
  for (std::uint32_t attempt = 0; attempt <= max_retries; ++attempt) {
    REQUIRE(front.client->ends == 0);
    front.grant(first_engine);
    front.hear(broken);
  }
  CHECK(front.client->response.status == 500);
  CHECK_THAT(front.client->response.body, mentions("reset"));
}

TEST_CASE("a full engine is not at fault, and its refusal stands if no other takes the request") {
  desk front;
  front.grant(first_engine);
  relay_update full = whole(429, "full");
  full.retry_after = "7";
  front.hear(full);
  CHECK(front.ends.at(0).outcome == lease_outcome::cancelled);
  CHECK(front.asked.avoid == std::vector{first_engine});
  SECTION("another does") {
    front.grant(second_engine);
    front.wait(1s);
    front.hear(whole(200));
    CHECK(front.client->response.status == 200);
    return;
  }
  SECTION("the same is offered") {
    front.grant(first_engine);
  }
  SECTION("none is offered") {
    front.wait(relay_policy::refusal_timeout);
  }
  CHECK(front.client->response.body == "full");
  CHECK(front.client->response.headers.at(0).second == "7");
  CHECK(front.starts == 1);
  CHECK(front.ends.size() == 2);
}

TEST_CASE("a client's own error is passed on at once") {
  const std::uint16_t status = GENERATE(as<std::uint16_t>{}, 400, 404, 501);
  desk front({}, "{}");
  front.grant(first_engine);
  front.hear(whole(status));
  CHECK(front.client->response.status == status);
  CHECK(front.ends.at(0).outcome == lease_outcome::cancelled);
}

TEST_CASE("credit stops while the client lags") {
  desk front;
  front.grant(first_engine);
  front.client->keeps_up = false;
  for (std::size_t sent = 0; sent < relay_policy::credit_window_kib << 10; sent += token.size())
    front.hear(streamed(token));
  CHECK(front.credit == relay_policy::credit_window_kib);
  front.policy.resume(1, front.now);
  front.collect();
  CHECK(front.credit == 2 * relay_policy::credit_window_kib);
}

TEST_CASE("an endless body is cut off") {
  desk front;
  front.grant(first_engine);
  front.hear({.status = 200, .bytes = std::string(engine_response::max_bytes + 1, ' ')});
  CHECK_THAT(front.client->response.body, mentions("64"));
  CHECK(front.cancels == 1);
}

TEST_CASE("a silent engine has until the request timeout") {
  desk front({.request_timeout = 10min});
  front.grant(first_engine);
  front.wait(10min - 1s);
  CHECK(front.client->ends == 0);
  front.wait(1s);
  CHECK_THAT(front.client->response.body, mentions("--request-timeout"));
  CHECK(front.cancels == 1);
  CHECK(front.ends.at(0).outcome == lease_outcome::failure);
}

TEST_CASE("the latency limit spares a reply whose first token cannot be seen") {
  const bool stream = GENERATE(true, false);
  desk front({.max_latency = 1s}, stream ? R"({"stream":true})" : "{}");
  front.grant(first_engine);
  front.wait(2s);
  CHECK(front.client->ends == (stream ? 1 : 0));
}

TEST_CASE("the queue is bounded, and leases outlive neither their requests nor a balancer") {
  desk front({.max_queue = 1});
  const auto late = std::make_shared<recorded_client>();
  front.policy.relay({2, "/v1/embeddings", "{}", make_relay_reply(late, openai_error)}, front.now);
  CHECK(late->response.status == 429);
  front.policy.lose_balancer();
  CHECK(front.policy.take_decisions().leases.requests.at(0).lease == front.asked.lease);
  front.policy.cancel(1);
  front.grant(first_engine);
  CHECK(front.starts == 0);
  CHECK(front.ends.size() == 2);
}

TEST_CASE("a dispatcher that ends answers its clients") {
  std::shared_ptr<recorded_client> client;
  {
    desk front;
    client = front.client;
    front.grant(first_engine);
    front.hear(streamed(token));
  }
  CHECK(client->events.starts_with(token + R"(data: {"error":)"));
  CHECK(client->ends == 1);
}

TEST_CASE("an engine's records follow its list and its health") {
  stand back;
  const instance_record record = back.records.at(0);
  CHECK(record.id == uid{"served", {3}});
  CHECK(record.device == "http://engine");
  CHECK(record.context == 99);
  back.list("<html>");
  CHECK(back.records.at(0).state == instance_state::failing);
  back.list(R"({"data":[{"id":"new"},{"id":7},3]})");
  REQUIRE(back.records.size() == 1);
  CHECK(back.records[0].id.service == "new");
  CHECK(back.records[0].state == instance_state::online);
  for (int deadline = 0; deadline < 2; ++deadline) {
    back.now = back.policy.next_deadline();
    back.decide();
  }
  CHECK_THAT(back.records.at(0).problem, mentions("did not answer within 5 s"));
  back.list(R"({"data":null})");
  CHECK(back.records.empty());
}

TEST_CASE("a llama-server's model is known by its file and sizes, and not by its alias or folder") {
  const auto identity = [](const std::string& id, int size, const std::string& props) {
    stand back;
    back.now += upstream_policy::health_period;
    const std::string listing = R"({"data":[{"owned_by":"llamacpp","id":")" + id +
                                R"(","meta":{"size":)" + std::to_string(size) + "}}]}";
    for (const std::string& body : {listing, props})
      back.policy.receive(
          {{back.decide().transfers.starts.begin()->first, {net::http_head{200}, body, true}}},
          back.now);
    back.decide();
    CHECK(back.records.at(0).state == instance_state::online);
    return std::get<upstream_details>(back.records.at(0).details).engine;
  };
  const engine_identity known = identity("a", 1, R"({"model_path":"/srv/m.gguf"})");
  CHECK(known.kind == engine_kind::llama_server);
  CHECK(known == identity("b", 1, R"({"model_path":"C:\\m.gguf"})"));
  CHECK(known != identity("a", 2, R"({"model_path":"/srv/m.gguf"})"));
  CHECK(known != identity("a", 1, R"({"model_path":"/srv/tuned.gguf"})"));
  CHECK(identity("a", 1, "<html>").model.empty());
}

TEST_CASE("a failed health check stalls the silent relays, until one passes") {
  stand back;
  back.relay({5, 1}, 1);
  const net::transfer_id talking = back.relay({5, 1}, 2);
  back.now += upstream_policy::health_period;
  back.decide();
  back.policy.receive({{talking, {net::http_head{200}, "data"}}}, back.now);
  back.decide();
  back.now += upstream_policy::health_timeout;
  const std::vector<relay_update> stalls = back.decide().reports.at({5, 1}).relayed;
  REQUIRE(stalls.size() == 1);
  CHECK((stalls[0].lease == 1 && stalls[0].stalled));
  back.now += upstream_policy::health_period;
  const net::transfer_id check = back.decide().transfers.starts.begin()->first;
  back.policy.receive({{check, {net::http_head{200}, R"({"data":[]})", true}}}, back.now);
  CHECK_FALSE(back.decide().reports.at({5, 1}).relayed.at(0).stalled);
}

TEST_CASE("an engine announces the prefixes of the prompts that it accepts") {
  stand back;
  const int status = GENERATE(200, 429);
  back.policy.apply(
      {.from = {5, 1}, .relays = {{1, "served", "/v1/completions", "{}", 1, "", {7}}}});
  const net::transfer_id id = back.decide().transfers.starts.begin()->first;
  back.policy.receive({{id, {net::http_head{status}, "{}", true}}}, back.now);
  back.decide();
  CHECK(back.records.at(0).load.recent_prefixes.size() == (status == 200 ? 1U : 0U));
}

TEST_CASE("a front door stops taking requests for an engine that stays down") {
  stand back;
  directory known;
  known.set_node(
      {.services = {{"served", {service_kind::upstream, fingerprint_of(service_kind::upstream)}}}},
      back.now);
  known.set_view(back.records, {}, back.now);
  CHECK(known.find("served").context == 99);
  back.list("<html>");
  known.set_view(back.records, {}, back.now + directory::absence_limit);
  CHECK_THROWS_WITH(known.find("served"), mentions("No node that can be reached"));
}

TEST_CASE("load is announced at a measured pace, but the start and end of idleness at once") {
  stand back;
  const net::transfer_id lost = back.relay({5, 1}, 1);
  const net::transfer_id kept = back.relay({6, 1}, 1);
  CHECK(back.records.at(0).load.running == 1);
  CHECK(back.policy.next_deadline() == back.now + upstream_policy::load_period);
  back.now = back.policy.next_deadline();
  back.decide();
  CHECK(back.records.at(0).load.backlogs.size() == 2);
  back.policy.drop(address{5});
  CHECK(back.decide().transfers.cancels == std::vector{lost});
  back.policy.receive({{lost, {.ended = true}}, {kept, {net::http_head{200}, "{}", true}}},
                      back.now);
  CHECK(back.decide().reports.size() == 1);
  CHECK(back.records.at(0).load == instance_load{.served = 1});
}

TEST_CASE("a node that leaves hands its relays back") {
  stand back;
  const net::transfer_id running = back.relay({5, 1}, 1);
  back.policy.follow("here", draining::finishing);
  CHECK(back.decide().reports.empty());
  CHECK(back.records.at(0).state == instance_state::draining);
  back.policy.follow("here", draining::leaving);
  const upstream_decisions decided = back.decide();
  CHECK(decided.reports.at({5, 1}).relayed.at(0).requeued == requeue::moved);
  CHECK(decided.transfers.cancels == std::vector{running});
  CHECK(back.policy.idle());
}
