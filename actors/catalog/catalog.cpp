#include "actors/catalog/catalog.hpp"

#include "actors/catalog/catalog_policy.hpp"
#include "actors/hosting.hpp"

namespace troupe {
namespace {

class catalog {
public:
  using handle = catalog_actor;
  static constexpr const char* name = "catalog";

  catalog(handle::pointer self, const admission_settings& settings)
      : self_(self), policy_(settings) {}

  handle::behavior_type make_behavior() {
    return {[this](wiring& current) { wiring_ = std::move(current); },
            [this](service_table& current) { policy_.set_node(std::move(current.state)); },
            [this](cluster_view& view) {
              policy_.review(std::move(view.records), self_->clock().now());
              act();
            },
            [this](const card_request& request) {
              if (auto reply = policy_.answer(request))
                self_->send(wiring_.link, std::move(*reply));
            },
            [this](const card_reply& reply) {
              policy_.collect(reply, self_->clock().now());
              act();
            }};
  }

private:
  void act() {
    catalog_decisions decided = policy_.take_decisions();
    for (card_request& request : decided.requests)
      self_->send(wiring_.link, std::move(request));
    if (!decided.services.empty())
      self_->send(wiring_.node, service_changes{std::move(decided.services)});
  }

  handle::pointer self_;
  catalog_policy policy_;
  wiring wiring_;
};

} // namespace

catalog_actor spawn_catalog(caf::actor_system& system, const admission_settings& settings) {
  return spawn_hosted<catalog>(system, settings);
}

} // namespace troupe
