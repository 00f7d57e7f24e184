#include "actors/dispatcher/dispatcher.hpp"

#include "actors/dispatcher/dispatch_policy.hpp"
#include "actors/hosting.hpp"
#include "base/ensure.hpp"
#include "model/model_card.hpp"

namespace troupe {
namespace {

class dispatcher {
public:
  using handle = dispatcher_actor;
  static constexpr const char* name = "dispatcher";

  dispatcher(handle::pointer self, std::string service, address own,
             const admission_settings& settings, std::shared_ptr<const model_card> card)
      : self_(self), service_(std::move(service)), card_(std::move(card)), own_(own),
        policy_(own, settings, card_->tokens) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              rewire(current);
              act();
            },
            [this](submit_request& submission) {
              policy_.submit(std::move(submission), now());
              act();
            },
            [](const submit_relay&) { ensure(false, "a native model gets no relays"); },
            [this](resume_request request) {
              policy_.resume(request.id, now());
              act();
            },
            [this](cancel_request request) {
              policy_.cancel(request.id);
              act();
            },
            [this](const lease_grants& granted) {
              for (const lease_grant& grant : granted.grants)
                policy_.start(grant);
              act();
            },
            [this](step_report& report) {
              policy_.receive(std::move(report), now());
              act();
            },
            [this](peer_lost lost) {
              policy_.lose_instance(lost.peer, !lost.bounced);
              act();
            },
            [this](tick) {
              policy_.expire(now());
              act();
            }};
  }

private:
  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void rewire(const wiring& current) {
    if (const auto& balancer = current.services.at(service_).balancer;
        std::exchange(balancer_, balancer) != balancer)
      policy_.lose_balancer();
    if (std::exchange(link_, current.link) != current.link)
      policy_.lose_link();
    if (const std::string& failure = current.state.services.at(service_).failure; !failure.empty())
      policy_.close(failure);
    if (current.state.phase != draining::no)
      awaiting_idle_ = current.node;
  }

  void act() {
    dispatch_decisions decided = policy_.take_decisions();
    for (auto& [instance, packet] : decided.mail)
      self_->send(link_, std::move(packet));
    if (!decided.leases.empty())
      self_->send(balancer_, std::move(decided.leases));
    if (const auto due = policy_.next_deadline())
      alarm_.set(self_, *due);
    if (awaiting_idle_ && policy_.idle())
      self_->send(std::exchange(awaiting_idle_, nullptr), drained{own_});
  }

  handle::pointer self_;
  std::string service_;
  std::shared_ptr<const model_card> card_;
  address own_;
  dispatch_policy policy_;
  link_actor link_;
  balancer_actor balancer_;
  /// Set while the node drains.
  node_actor awaiting_idle_;
  alarm alarm_;
};

} // namespace

dispatcher_actor spawn_dispatcher(caf::actor_system& system, std::string service, address self,
                                  const admission_settings& settings,
                                  std::shared_ptr<const model_card> card) {
  return spawn_hosted<dispatcher>(system, std::move(service), self, settings, std::move(card));
}

} // namespace troupe
