#include "actors/upstream/upstream.hpp"

#include "actors/hosting.hpp"
#include "actors/instance/arrival_log.hpp"
#include "actors/upstream/upstream_policy.hpp"

#include <caf/send.hpp>

namespace troupe {

namespace {

class upstream {
public:
  using handle = upstream_actor;
  static constexpr const char* name = "upstream";

  upstream(handle::pointer self, upstream_settings settings, address own, std::uint32_t coordinate)
      : self_(self), address_(own), policy_(std::move(settings), own, coordinate) {}

  handle::behavior_type make_behavior() {
    pump_.emplace([self = handle(self_)](net::pump_news news) {
      caf::anon_send(self, upstream_news{std::move(news)});
    });
    return {[this](const wiring& current) {
              // The dispatchers give up all that a lost link may have garbled.
              if (std::exchange(link_, current.link) != current.link)
                policy_.drop(std::nullopt);
              if (std::exchange(updater_, current.updater) != current.updater)
                policy_.announce_again();
              policy_.follow(current.name, current.phase);
              awaiting_idle_ = current.phase != draining::no ? current.node : node_actor();
              act();
            },
            [this](const orders& received) {
              log_arrivals(received, "an upstream engine");
              policy_.apply(received);
              act();
            },
            [](const instance_traffic&) {}, // It is never part of a route.
            [this](peer_lost lost) {
              policy_.drop(lost.peer);
              act();
            },
            [this](tick) { act(); },
            [this](const upstream_news& news) {
              policy_.receive(news.transfers, self_->clock().now());
              act();
            }};
  }

private:
  void act() {
    upstream_decisions decided = policy_.take_decisions(self_->clock().now());
    if (!decided.transfers.empty())
      pump_->post(std::move(decided.transfers));
    for (auto& [dispatcher, report] : decided.reports)
      self_->send(link_, std::move(report));
    if (decided.records)
      self_->send(updater_, announce{address_, std::move(*decided.records), decided.has_listed,
                                     decided.is_partial});
    if (awaiting_idle_ && policy_.idle())
      self_->send(std::exchange(awaiting_idle_, {}), drained{address_});
    alarm_.set(self_, policy_.next_deadline());
  }

  handle::pointer self_;
  address address_;
  upstream_policy policy_;
  std::optional<net::http_pump> pump_;
  /// The node to tell once it is idle; set while the node drains.
  node_actor awaiting_idle_;
  link_actor link_;
  updater_actor updater_;
  alarm alarm_;
};

} // namespace

void check_upstream(const upstream_settings& settings) {
  [[maybe_unused]] const engine_endpoint checked(settings);
}

upstream_actor spawn_upstream(caf::actor_system& system, upstream_settings settings, address self,
                              std::uint32_t coordinate) {
  return spawn_hosted<upstream>(system, std::move(settings), self, coordinate);
}

} // namespace troupe
