#include "actors/gateway/gateway.hpp"

#include "actors/hosting.hpp"
#include "api/router.hpp"
#include "base/log.hpp"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include <deque>
#include <stop_token>

namespace troupe {
namespace {

/// A megabyte takes a quarter of a second to tokenise. So a body above one of these sizes waits in
/// that size's lane, and no request is held up for long by a much larger one.
constexpr std::size_t large_body_bytes = 64 << 10;
constexpr std::size_t huge_body_bytes = 1 << 20;

class gateway {
public:
  using handle = gateway_actor;
  static constexpr const char* name = "gateway";

  gateway(handle::pointer self, std::uint32_t life, std::uint64_t seed)
      : self_(self), router_(request_id{life} << 40, seed) {}

  handle::behavior_type make_behavior() {
    self_->set_down_handler([this](const caf::down_msg& ended) {
      finish_reading(ended.source == large_.reader ? large_ : huge_);
    });
    return {
        [this](wiring& current) {
          wiring_ = std::move(current);
          router_.known().set_node(wiring_.state, self_->clock().now());
          log_readiness();
        },
        [this](const http_call& call) { take(call.exchange); },
        [this](const direct_call& call) {
          if (auto wanted = router_.route(call.request))
            submit(std::move(*wanted), *call.request, wiring_);
        },
        [this](cluster_view& live) { see(std::move(live)); },
        [this](ban_list& bans) { router_.known().set_bans(bans.service, std::move(bans.bans)); }};
  }

private:
  struct pending_report {
    router::wants_report wanted;
    std::shared_ptr<net::http_exchange> client;
    std::size_t unanswered = 0;
  };

  struct waiting_request {
    net::incoming_request request;
    std::shared_ptr<net::http_exchange> client;
    std::stop_token left;
  };

  /// It is its reader's alone until that has ended.
  struct reading {
    waiting_request asked;
    router forked;
    /// The dispatchers that go with the fork's models.
    wiring actors;
    router::outcome outcome;
  };

  /// The HTTP server bounds the bytes that wait.
  struct lane {
    std::deque<waiting_request> waiting;
    std::shared_ptr<reading> current;
    caf::actor_addr reader;
  };

  void take(const std::shared_ptr<net::http_exchange>& client) {
    net::incoming_request request = client->take_request();
    if (request.body.size() <= large_body_bytes) {
      follow(router_.route(std::move(request), client), client, wiring_);
      return;
    }
    lane& chosen = request.body.size() <= huge_body_bytes ? large_ : huge_;
    const std::stop_source left;
    client->watch({[left] { left.request_stop(); }, [] {}});
    chosen.waiting.push_back({std::move(request), client, left.get_token()});
    read_next(chosen);
  }

  void read_next(lane& own) {
    // A client that times out and tries again must not queue up behind itself.
    for (; !own.waiting.empty() && own.waiting.front().left.stop_requested();
         own.waiting.pop_front()) {
      router_.known().count_refusal("", request_outcome::cancelled);
      log_request(spdlog::level::info, own.waiting.front().request.label,
                  "cancelled before it was read");
    }
    if (own.current || own.waiting.empty())
      return;
    own.current = std::make_shared<reading>(
        reading{std::move(own.waiting.front()), router_.fork(), wiring_, {}});
    own.waiting.pop_front();
    // It takes an argument, since CAF follows a null pointer to spawn a function that has none.
    const auto read = [](const std::shared_ptr<reading>& work) {
      work->outcome = work->forked.route(std::move(work->asked.request), work->asked.client);
    };
    own.reader = self_->spawn<caf::monitored>(read, own.current).address();
  }

  void finish_reading(lane& own) {
    const std::shared_ptr<reading> done = std::exchange(own.current, nullptr);
    own.reader = nullptr;
    router_.join(done->forked);
    follow(std::move(done->outcome), done->asked.client, done->actors);
    read_next(own);
  }

  void follow(router::outcome outcome, const std::shared_ptr<net::http_exchange>& client,
              const wiring& actors) {
    if (auto* wanted = std::get_if<router::wants_generation>(&outcome))
      submit(std::move(*wanted), *client, actors);
    else if (auto* relayed = std::get_if<router::wants_relay>(&outcome))
      submit(std::move(*relayed), *client, actors);
    else if (auto* batched = std::get_if<router::wants_batch>(&outcome))
      submit(std::move(*batched), *client, actors);
    else if (const auto* report = std::get_if<router::wants_report>(&outcome))
      gather(std::make_shared<pending_report>(pending_report{*report, client}));
  }

  void see(cluster_view live) {
    router_.known().set_view(std::move(live.records), std::move(live.peers), self_->clock().now());
    log_readiness();
  }

  void log_readiness() {
    if (const bool ready = router_.known().why_not_ready().empty();
        std::exchange(ready_, ready) != ready && ready)
      spdlog::info("ready");
  }

  template <class Wanted, class Client>
  void submit(Wanted wanted, Client& client, const wiring& actors) {
    const dispatcher_actor dispatcher = actors.services.at(wanted.service).dispatcher;
    const request_id id = wanted.submission.id;
    self_->send(dispatcher, std::move(wanted.submission));
    client.watch({[dispatcher, id] { caf::anon_send(dispatcher, cancel_request{id}); },
                  [dispatcher, id] { caf::anon_send(dispatcher, resume_request{id}); }});
  }

  /// An actor that does not answer in time is reported as it was last known.
  void gather(const std::shared_ptr<pending_report>& report) {
    constexpr std::chrono::seconds timeout{2};
    const auto count_one = [this, report] {
      if (--report->unanswered == 0)
        router_.answer_report(report->wanted, *report->client);
    };
    const auto do_without = [count_one](const caf::error&) { count_one(); };
    report->unanswered = wiring_.services.size() + 1;
    self_->request(wiring_.updater, timeout, survey{})
        .then(
            [this, count_one](cluster_view& live) {
              see(std::move(live));
              count_one();
            },
            do_without);
    for (const auto& [service, actors] : wiring_.services)
      self_->request(actors.dispatcher, timeout, survey{})
          .then(
              [this, count_one, owner = service](service_totals& totals) {
                router_.known().set_totals(owner, std::move(totals));
                count_one();
              },
              do_without);
  }

  handle::pointer self_;
  router router_;
  wiring wiring_;
  lane large_;
  lane huge_;
  bool ready_ = false;
};

} // namespace

gateway_actor spawn_gateway(caf::actor_system& system, std::uint32_t life, std::uint64_t seed) {
  return spawn_hosted<gateway>(system, life, seed);
}

} // namespace troupe
