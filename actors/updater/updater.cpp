#include "actors/updater/updater.hpp"

#include "actors/hosting.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto period = 1s;
/// Long enough that a few late announcements cost nothing.
constexpr auto lifetime = 5s;
constexpr auto registry_patience = 2s;

class updater {
public:
  using handle = updater_actor;
  static constexpr const char* name = "updater";

  updater(handle::pointer self, std::uint32_t life)
      : self_(self), version_(std::uint64_t{life} << 32) {}

  handle::behavior_type make_behavior() {
    self_->delayed_send(self_, period, tick{});
    return {[this](wiring& current) {
              wiring_ = std::move(current);
              update();
            },
            [this](announce& news) {
              own_[news.record.instance] = std::move(news.record);
              update();
            },
            [this](const report_load& report) {
              if (const auto found = own_.find(report.instance); found != own_.end())
                found->second.load = report.load;
            },
            [this](const peer_lost& lost) {
              if (const auto ended = own_.extract(lost.peer))
                self_->send(wiring_.registry, withdraw_record{ended.mapped()});
              update();
            },
            [this](refresh) { update(); },
            [this](survey) {
              declare();
              return self_->delegate(wiring_.registry, list_records{});
            },
            [this](tick) {
              self_->delayed_send(self_, period, tick{});
              update();
            }};
  }

private:
  void declare() {
    declare_records declaration{{}, lifetime};
    for (auto& [instance, record] : own_) {
      record.version = ++version_;
      declaration.records.push_back(record);
    }
    // A refusal or a silence is mended by the next period's declaration.
    self_->request(wiring_.registry, registry_patience, std::move(declaration))
        .then([](const declared&) {}, [](const caf::error&) {});
  }

  void update() {
    if (!wiring_.registry)
      return;
    if (std::exchange(updating_, true)) {
      update_again_ = true;
      return;
    }
    declare();
    self_->request(wiring_.registry, registry_patience, list_records{})
        .then(
            [this](const record_list& live) {
              for (const auto& [service, actors] : wiring_.services)
                self_->send(actors.balancer, live);
              self_->send(wiring_.gateway, live);
              finish_update();
            },
            // The balancers keep their last view: serving never depends on the registry.
            [this](const caf::error&) { finish_update(); });
  }

  void finish_update() {
    updating_ = false;
    if (std::exchange(update_again_, false))
      update();
  }

  handle::pointer self_;
  wiring wiring_;
  std::map<address, instance_record> own_;
  std::uint64_t version_;
  bool updating_ = false;
  bool update_again_ = false;
};

} // namespace

updater_actor spawn_updater(caf::actor_system& system, std::uint32_t life) {
  return spawn_hosted<updater>(system, life);
}

} // namespace troupe
