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
              updater_ = current.updater;
              gateway_ = current.gateway;
              self_->send(gateway_, ban_list{service_, banned_});
            },
            [this](const service_wiring& current) {
              if (std::exchange(dispatcher_, current.dispatcher) != current.dispatcher) {
                policy_.drop_leases();
                offered_ = {};
              }
              decide(true);
            },
            [this](const cluster_view& live) {
              policy_.refresh(live.records, live.links);
              node_names_.clear();
              for (const instance_record& record : live.records)
                node_names_.try_emplace(record.instance.node, record.node_name);
              decide(true);
            },
            [this](const lease_changes& changes) {
              policy_.apply(changes, self_->clock().now());
              decide(!changes.bans.empty() ||
                     std::ranges::count(changes.ends, lease_outcome::failure, &lease_end::outcome) >
                         0);
              if (policy_.has_waiting() && !changes.requests.empty())
                self_->send(updater_, refresh{});
            }};
  }

private:
  void decide(bool instances_changed) {
    const instant now = self_->clock().now();
    lease_grants granted{policy_.grant(now)};
    for (lease_grant& grant : granted.grants) {
      for (const stage& part : grant.stages)
        grant.nodes.push_back(node_names_[part.instance.node]);
      if (grant.decode_instance.is_set())
        grant.nodes.push_back(node_names_[grant.decode_instance.node]);
    }
    if (instances_changed) {
      service_capacity capacity = policy_.capacity(now);
      // The limits and the fallback outlast the last instance, for the requests that wait.
      if (capacity.instances == 0)
        capacity.terms = offered_.terms;
      if (capacity != offered_)
        granted.capacity = offered_ = std::move(capacity);
    }
    if (!granted.grants.empty() || granted.capacity)
      self_->send(dispatcher_, std::move(granted));
    if (std::vector<ban> banned = policy_.bans(now); banned != banned_) {
      banned_ = std::move(banned);
      self_->send(gateway_, ban_list{service_, banned_});
    }
  }

  handle::pointer self_;
  std::string service_;
  balance_policy policy_;
  std::map<std::uint64_t, std::string> node_names_;
  std::vector<ban> banned_;
  service_capacity offered_;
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
