#include "actors/balancer/balancer.hpp"

#include "actors/hosting.hpp"

namespace troupe {
namespace {

class balancer {
public:
  using handle = balancer_actor;
  static constexpr const char* name = "balancer";

  balancer(handle::pointer self, std::string service, balance_policy policy)
      : self_(self), service_(std::move(service)), policy_(std::move(policy)) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              if (const auto& holder = current.services.at(service_).dispatcher;
                  std::exchange(dispatcher_, holder) != holder)
                policy_.drop_leases();
              updater_ = current.updater;
              gateway_ = current.gateway;
              self_->send(gateway_, ban_list{service_, banned_});
            },
            [this](const cluster_view& live) {
              policy_.refresh(live.records);
              decide();
            },
            [this](const lease_changes& changes) {
              policy_.apply(changes, self_->clock().now());
              decide();
              if (policy_.has_waiting() && !changes.requests.empty())
                self_->send(updater_, refresh{});
            }};
  }

private:
  void decide() {
    const instant now = self_->clock().now();
    if (std::vector<lease_grant> grants = policy_.grant(now); !grants.empty())
      self_->send(dispatcher_, lease_grants{std::move(grants)});
    if (std::vector<ban> banned = policy_.bans(now); banned != banned_) {
      banned_ = std::move(banned);
      self_->send(gateway_, ban_list{service_, banned_});
    }
  }

  handle::pointer self_;
  std::string service_;
  balance_policy policy_;
  std::vector<ban> banned_;
  dispatcher_actor dispatcher_;
  updater_actor updater_;
  gateway_actor gateway_;
};

} // namespace

balancer_actor spawn_balancer(caf::actor_system& system, std::string service,
                              balance_policy policy) {
  return spawn_hosted<balancer>(system, std::move(service), std::move(policy));
}

} // namespace troupe
