#include "actors/placer/placer.hpp"

#include "actors/hosting.hpp"

namespace troupe {
namespace {

class placer {
public:
  using handle = placer_actor;
  static constexpr const char* name = "placer";

  placer(handle::pointer self, std::vector<placement_task> tasks, std::uint64_t seed)
      : self_(self) {
    for (placement_task& task : tasks)
      devices_.push_back({{std::move(task), seed++, self_->clock().now()}});
  }

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              node_ = current.node;
              stopping_ = current.phase != draining::no;
              const bool is_new = std::exchange(updater_, current.updater) != current.updater;
              for (device& each : devices_)
                publish(each, is_new);
            },
            [this](cluster_view& view) {
              view_ = std::move(view);
              review();
            },
            [this](tick) { review(); }};
  }

private:
  struct device {
    placement_policy policy;
    std::optional<instance_record> announced;
  };

  void review() {
    if (!node_ || stopping_)
      return;
    for (device& each : devices_) {
      const placement_task& task = each.policy.task();
      each.policy.set_links(view_.links);
      if (const auto layers =
              each.policy.review(view_.records, view_.peers.connected.size(), self_->clock().now()))
        self_->send(node_, place_layers{task.device, task.claim.id.service, *layers});
      publish(each, false);
      if (const auto due = each.policy.due())
        alarm_.set(self_, *due);
    }
  }

  void publish(device& each, bool even_if_unchanged) {
    const auto claim = stopping_ ? std::nullopt : each.policy.claim();
    if (std::exchange(each.announced, claim) == claim && !even_if_unchanged)
      return;
    announce news{each.policy.task().claim.instance};
    if (claim)
      news.records.push_back(*claim);
    self_->send(updater_, std::move(news));
  }

  handle::pointer self_;
  std::vector<device> devices_;
  node_actor node_;
  updater_actor updater_;
  bool stopping_ = false;
  cluster_view view_;
  alarm alarm_;
};

} // namespace

placer_actor spawn_placer(caf::actor_system& system, std::vector<placement_task> tasks,
                          std::uint64_t seed) {
  return spawn_hosted<placer>(system, std::move(tasks), seed);
}

} // namespace troupe
