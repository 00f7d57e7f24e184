#pragma once

#include "actors/dispatcher/relay_policy.hpp"
#include "api/relay/relay_reply.hpp"

namespace troupe::test {

inline constexpr address first_engine{1, 10};
inline constexpr address second_engine{2, 10};

inline std::string event(const std::string& data) {
  return "data: " + data + "\n\n";
}

inline const std::string role =
    event(R"({"choices":[{"delta":{"role":"assistant","content":null}}]})");
inline const std::string token = event(R"({"choices":[{"delta":{"content":"a"}}]})");
inline const std::string finish = event(R"({"choices":[{"delta":{},"finish_reason":"stop"}]})");
inline const std::string done = event("[DONE]");

inline relay_update streamed(std::string bytes, bool last = false) {
  return {
      .status = 200, .content_type = "text/event-stream", .bytes = std::move(bytes), .last = last};
}

inline relay_update whole(std::uint16_t status, std::string body = "{}") {
  return {.status = status, .bytes = std::move(body), .last = true};
}

inline const relay_update broken{.failure = "reset", .requeued = requeue::failed};

struct recorded_client final : net::http_exchange {
  net::incoming_request take_request() override { return {}; }
  void respond(net::outgoing_response given) override {
    response = std::move(given);
    ++ends;
  }
  bool stream(std::string more, bool last) override {
    events += more;
    ends += last ? 1 : 0;
    return keeps_up;
  }
  void watch(net::reader_events /*events*/) override {}

  net::outgoing_response response{0};
  std::string events;
  int ends = 0;
  bool keeps_up = true;
};

/// A relay dispatcher, and all that it has decided.
struct desk {
  /// It has one chat completion.
  explicit desk(const admission_settings& settings = {}, std::string body = R"({"stream":true})")
      : policy("served", {1, 1}, settings) {
    submit({1, "/v1/chat/completions", std::move(body), make_relay_reply(client, openai_error)});
  }

  void submit(submit_relay submission) {
    policy.relay(std::move(submission), now);
    collect();
  }

  void collect() {
    dispatch_decisions decided = policy.take_decisions();
    for (const lease_request& request : decided.leases.requests)
      asked = request;
    for (const lease_end& end : decided.leases.ends)
      ends.push_back(end);
    bans.insert(bans.end(), decided.leases.bans.begin(), decided.leases.bans.end());
    for (const auto& [engine, packet] : decided.mail) {
      starts += packet.relays.size();
      for (const relay_start& order : packet.relays)
        sent = order;
      cancels += packet.cancels.size();
      for (const sequence_credit& given : packet.credits)
        credit = given.credit;
    }
  }

  void grant(address engine) {
    policy.start({.lease = asked.lease, .stages = {{engine}}, .engine = identity}, now);
    collect();
  }

  void hear(relay_update update) {
    update.lease = sent.lease;
    policy.receive({.relayed = {std::move(update)}}, now);
    collect();
  }

  void wait(duration time) {
    now += time;
    if (policy.next_deadline().value_or(instant::max()) <= now)
      policy.expire(now);
    collect();
  }

  std::shared_ptr<recorded_client> client = std::make_shared<recorded_client>();
  relay_policy policy;
  instant now{std::chrono::hours(1)};
  lease_request asked;
  relay_start sent;
  std::vector<lease_end> ends;
  std::vector<ban> bans;
  /// What the engines that are granted say of themselves.
  engine_identity identity;
  std::size_t starts = 0;
  std::size_t cancels = 0;
  std::uint32_t credit = relay_policy::credit_window_kib;
};

} // namespace troupe::test
