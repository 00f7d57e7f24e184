#include "actors/gateway/gateway.hpp"

#include "actors/gateway/router.hpp"
#include "actors/hosting.hpp"

#include <caf/send.hpp>

namespace troupe {
namespace {

class gateway {
public:
  using handle = gateway_actor;
  static constexpr const char* name = "gateway";

  gateway(handle::pointer self, std::uint32_t life, std::uint64_t seed)
      : self_(self), router_(request_id{life} << 40, seed) {}

  handle::behavior_type make_behavior() {
    return {
        [this](wiring& current) {
          wiring_ = std::move(current);
          router_.known().set_node(wiring_.state, self_->clock().now());
          log_readiness();
        },
        [this](const http_call& call) {
          router::outcome outcome = router_.route(call.exchange);
          if (auto* wanted = std::get_if<router::wants_generation>(&outcome))
            submit(std::move(*wanted), *call.exchange);
          else if (auto* relayed = std::get_if<router::wants_relay>(&outcome))
            submit(std::move(*relayed), *call.exchange);
          else if (auto* batched = std::get_if<router::wants_batch>(&outcome))
            submit(std::move(*batched), *call.exchange);
          else if (const auto* report = std::get_if<router::wants_report>(&outcome))
            gather(std::make_shared<pending_report>(pending_report{*report, call.exchange}));
        },
        [this](const direct_call& call) {
          if (auto wanted = router_.route(call.request))
            submit(std::move(*wanted), *call.request);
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
  void submit(Wanted wanted, Client& client) {
    const dispatcher_actor dispatcher = wiring_.services.at(wanted.service).dispatcher;
    const request_id id = wanted.submission.id;
    self_->send(dispatcher, std::move(wanted.submission));
    client.watch({[dispatcher, id] { caf::anon_send(dispatcher, cancel_request{id}); },
                  [dispatcher, id] { caf::anon_send(dispatcher, resume_request{id}); }});
  }

  /// An actor that does not answer in time is reported as it was last known.
  void gather(const std::shared_ptr<pending_report>& report) {
    constexpr std::chrono::seconds patience{2};
    const auto count_one = [this, report] {
      if (--report->unanswered == 0)
        router_.answer_report(report->wanted, *report->client);
    };
    const auto do_without = [count_one](const caf::error&) { count_one(); };
    report->unanswered = wiring_.services.size() + 1;
    self_->request(wiring_.updater, patience, survey{})
        .then(
            [this, count_one](cluster_view& live) {
              see(std::move(live));
              count_one();
            },
            do_without);
    for (const auto& [service, actors] : wiring_.services)
      self_->request(actors.dispatcher, patience, survey{})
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
  bool ready_ = false;
};

} // namespace

gateway_actor spawn_gateway(caf::actor_system& system, std::uint32_t life, std::uint64_t seed) {
  return spawn_hosted<gateway>(system, life, seed);
}

} // namespace troupe
