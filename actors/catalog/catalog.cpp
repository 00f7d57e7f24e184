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
            [this](service_table& current) {
              policy_.set_node(std::move(current.state));
              services_ = std::move(current.services);
            },
            [this](cluster_view& view) {
              policy_.review(std::move(view.records), self_->clock().now(), view.outlooks);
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
    if (!decided.changes.empty())
      self_->send(wiring_.node, std::move(decided.changes));
    if (unanswered_ == 0)
      for (const std::string& service : decided.surveys)
        ask_for_totals(service);
  }

  /// The answers are acted on together, since each change makes the node tell of all its services.
  void ask_for_totals(const std::string& service) {
    const auto count_one = [this] {
      if (--unanswered_ == 0)
        act();
    };
    ++unanswered_;
    self_->request(services_.at(service).dispatcher, caf::infinite, survey{})
        .then(
            [this, service, count_one](service_totals& totals) {
              policy_.note_totals(service, std::move(totals));
              count_one();
            },
            [count_one](const caf::error&) { count_one(); });
  }

  handle::pointer self_;
  catalog_policy policy_;
  wiring wiring_;
  std::map<std::string, service_wiring> services_;
  std::size_t unanswered_ = 0;
};

} // namespace

catalog_actor spawn_catalog(caf::actor_system& system, const admission_settings& settings) {
  return spawn_hosted<catalog>(system, settings);
}

} // namespace troupe
