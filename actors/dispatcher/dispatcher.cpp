#include "actors/dispatcher/dispatcher.hpp"

#include "actors/dispatcher/batch_policy.hpp"
#include "actors/dispatcher/generation_policy.hpp"
#include "actors/dispatcher/relay_policy.hpp"
#include "actors/dispatcher/request_meter.hpp"
#include "actors/hosting.hpp"
#include "text/model_card.hpp"

namespace troupe {
namespace {

std::unique_ptr<request_policy> make_policy(const service_plan& service, address own) {
  if (service.kind == service_kind::generator)
    return std::make_unique<generation_policy>(own, service.admission, service.card->tokens);
  if (is_batched(service.kind))
    return std::make_unique<batch_policy>(own, service.admission);
  return std::make_unique<relay_policy>(service.name, own, service.admission);
}

class dispatcher {
public:
  using handle = dispatcher_actor;
  static constexpr const char* name = "dispatcher";

  dispatcher(handle::pointer self, const service_plan& service, address own,
             const service_totals& earlier)
      : self_(self), card_(service.card), own_(own), meter_(service.name, earlier),
        policy_(make_policy(service, own)) {}
  dispatcher(const dispatcher&) = delete;
  dispatcher& operator=(const dispatcher&) = delete;
  ~dispatcher() { meter_.close(); }

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              if (std::exchange(link_, current.link) != current.link)
                policy().lose_link(now());
              if (current.phase != draining::no)
                awaiting_idle_ = current.node;
              act();
            },
            [this](const service_wiring& current) {
              if (std::exchange(balancer_, current.balancer) != current.balancer)
                policy_->lose_balancer();
              if (!current.failure.empty())
                policy().close({request_failure::kind::unavailable, current.failure});
              act();
            },
            [this](submit_request& submission) {
              policy().generate(metered(submission), now());
              act();
            },
            [this](submit_relay& submission) {
              policy().relay(metered(submission), now());
              act();
            },
            [this](submit_batch& submission) {
              policy().batch(metered(submission), now());
              act();
            },
            [this](resume_request request) {
              policy().resume(request.id, now());
              act();
            },
            [this](cancel_request request) {
              policy().cancel(request.id);
              act();
            },
            [this](const lease_grants& granted) {
              if (granted.capacity)
                policy().set_capacity(*granted.capacity);
              for (const lease_grant& grant : granted.grants)
                policy().start(grant, now());
              act();
            },
            [this](step_report& report) {
              policy().receive(std::move(report), now());
              act();
            },
            [this](peer_lost lost) {
              policy().lose_instances(lost.peer, lost.bounced, now());
              act();
            },
            [this](tick) {
              policy().expire(now());
              act();
            },
            [this](survey) { return meter_.totals(); }};
  }

private:
  [[nodiscard]] instant now() const { return self_->clock().now(); }

  request_policy& policy() {
    meter_.advance(now());
    return *policy_;
  }

  template <class Submission>
  Submission&& metered(Submission& submission) {
    meter_.watch(submission);
    return std::move(submission);
  }

  void act() {
    policy_->proceed(now());
    dispatch_decisions decided = policy_->take_decisions();
    for (auto& [instance, packet] : decided.mail)
      self_->send(link_, std::move(packet));
    for (const failover& lost : decided.failovers)
      meter_.note(lost);
    if (!decided.leases.empty())
      self_->send(balancer_, std::move(decided.leases));
    if (const auto due = policy_->next_deadline())
      alarm_.set(self_, *due);
    if (awaiting_idle_ && policy_->idle())
      self_->send(std::exchange(awaiting_idle_, nullptr), drained{own_});
  }

  handle::pointer self_;
  /// The card holds the tokenizer that the policy uses.
  std::shared_ptr<const model_card> card_;
  address own_;
  request_meter meter_;
  std::unique_ptr<request_policy> policy_;
  link_actor link_;
  balancer_actor balancer_;
  /// The node to tell once it is idle; set while the node drains.
  node_actor awaiting_idle_;
  alarm alarm_;
};

} // namespace

dispatcher_actor spawn_dispatcher(caf::actor_system& system, const service_plan& service,
                                  address self, const service_totals& earlier) {
  return spawn_hosted<dispatcher>(system, service, self, earlier);
}

} // namespace troupe
