#pragma once

#include "actors/node/node.hpp"
#include "net/server/http_exchange.hpp"
#include "simulator/virtual_world.hpp"
#include "tests/actors/scripted.hpp"

#include <boost/json/parse.hpp>
#include <caf/send.hpp>

namespace troupe::test {

/// What an HTTP client sees.
struct client_view {
  unsigned status = 0;
  std::string body;
  bool ended = false;
  net::reader_events events;

  [[nodiscard]] boost::json::value json() const { return boost::json::parse(body); }

  /// A stream's events, without the last if it is [DONE].
  [[nodiscard]] std::vector<boost::json::value> chunks() const {
    std::vector<boost::json::value> all;
    for (std::size_t at = 0; (at = body.find("data: {", at)) != std::string::npos; at += 6)
      all.push_back(boost::json::parse(body.substr(at + 6, body.find('\n', at) - at - 6)));
    return all;
  }

  [[nodiscard]] std::string streamed_text() const {
    std::string text;
    for (const auto& chunk : chunks())
      if (const auto* choices = chunk.as_object().if_contains("choices"))
        for (const auto& choice : choices->as_array())
          text += choice.at("text").as_string();
    return text;
  }
};

class recorded_exchange final : public net::http_exchange {
public:
  recorded_exchange(net::incoming_request request, std::shared_ptr<client_view> view)
      : request_(std::move(request)), view_(std::move(view)) {}

  net::incoming_request take_request() override { return request_; }
  void respond(net::outgoing_response response) override {
    *view_ = {response.status, response.body, true};
  }
  bool stream(std::string events, bool last) override {
    *view_ = {200, view_->body + events, last, view_->events};
    return true;
  }
  void watch(net::reader_events events) override { view_->events = std::move(events); }

private:
  net::incoming_request request_;
  std::shared_ptr<client_view> view_;
};

using engine_maker = std::function<std::unique_ptr<engine>()>;

/// A streamed or plain request to the model "m".
inline std::string ask(std::size_t tokens, std::string_view prompt = "1234567",
                       bool stream = true) {
  return fmt::format(R"({{"model": "m", "prompt": "{}", "max_tokens": {}, "stream": {},
                         "stream_options": {{"include_usage": true}}}})",
                     prompt, tokens, stream);
}

/// The production actors of one node, without its sockets.
class virtual_node {
public:
  explicit virtual_node(virtual_world& world, node_plan plan = {"here", 1, {"m"}}) : world_(world) {
    plan.on_start = [this](const auto& name, const auto& actor) { actors_[name] = actor; };
    plan.on_end = [this](const std::string& reason) { ended = reason; };
    node_ = spawn_node(world.system, std::move(plan));
    world.run();
  }

  virtual_node(const virtual_node&) = delete;
  virtual_node& operator=(const virtual_node&) = delete;
  ~virtual_node() { stop(); } // NOLINT(bugprone-exception-escape)

  /// Serves "m" on a device for each of `makers`, named d0, d1 and so on.
  void deploy(const std::vector<engine_maker>& makers, const char* fingerprint = "scripted") {
    deployment planned;
    if (!makers.empty())
      planned.services.push_back({"m", scripted_card(fingerprint), {}});
    for (const engine_maker& make : makers)
      planned.devices.push_back({fmt::format("d{}", planned.devices.size()),
                                 {"m"},
                                 [make] {
                                   std::vector<std::unique_ptr<engine>> engines;
                                   engines.push_back(make());
                                   return engines;
                                 },
                                 false});
    deploy_plan(planned);
  }

  void deploy_plan(const deployment& planned) {
    caf::anon_send(node_, planned);
    world_.run();
  }

  /// Sends the request, and leaves it to the caller to run the actors.
  std::shared_ptr<client_view> send(const std::string& path, const std::string& body = "") {
    auto view = std::make_shared<client_view>();
    caf::anon_send(caf::actor_cast<gateway_actor>(actors_.at("gateway")),
                   http_call{std::make_shared<recorded_exchange>(
                       net::incoming_request{body.empty() ? "GET" : "POST", path, body}, view)});
    return view;
  }

  client_view call(const std::string& path, const std::string& body = "") {
    const auto view = send(path, body);
    world_.run();
    return *view;
  }

  boost::json::array status(const char* part) { return call("/status").json().at(part).as_array(); }

  /// Whether every instance that it sees is online, with no work and no pages in use.
  bool sees_all_idle() {
    return std::ranges::all_of(status("instances"), [](const auto& each) {
      return each.at("running") == 0 && each.at("waiting") == 0 && each.at("kv_used_tokens") == 0 &&
             each.at("state") == "online";
    });
  }

  template <class Handle, class Message>
  void tell(const std::string& name, Message message) {
    caf::anon_send(caf::actor_cast<Handle>(actors_.at(name)), std::move(message));
  }

  void crash(const std::string& name) {
    caf::anon_send_exit(actors_.at(name), caf::exit_reason::kill);
  }

  void start_draining() { caf::anon_send(node_, drain{}); }

  void stop() {
    caf::anon_send_exit(node_, caf::exit_reason::user_shutdown);
    world_.run();
  }

  /// Set once it has ended by itself: to the failure, or empty after a drain.
  std::optional<std::string> ended;

private:
  virtual_world& world_;
  node_actor node_;
  std::map<std::string, caf::strong_actor_ptr> actors_;
};

} // namespace troupe::test
