#include "actors/device/device.hpp"

#include "actors/device/fair_turns.hpp"
#include "actors/hosting.hpp"
#include "base/errors.hpp"

namespace troupe {
namespace {

class device {
public:
  using handle = device_actor;
  static constexpr const char* name = "device";

  device(handle::pointer self, device_plan plan, std::size_t index, node_actor node)
      : self_(self), plan_(std::move(plan)), index_(index), node_(std::move(node)),
        waiting_(plan_.services.size()), turns_(plan_.services.size()) {}

  handle::behavior_type make_behavior() {
    self_->send(self_, tick{}); // Loads in a handler, where an exception ends only this actor.
    return {[this](run_step& order) {
              turns_.ask(order.engine);
              waiting_.at(order.engine) = std::move(order);
              if (engines_.size() == 1)
                take_turn();
              else // Chooses once the other orders in the mailbox have been seen.
                self_->send(self_, tick{});
            },
            [this](tick) {
              if (engines_.empty())
                load();
              take_turn();
            }};
  }

private:
  void load() {
    engines_ = plan_.load();
    device_ready ready{index_};
    for (const auto& loaded : engines_)
      ready.engines.push_back(loaded->limits());
    self_->send(node_, std::move(ready));
  }

  void take_turn() {
    const instant start = self_->clock().now();
    if (const auto engine = turns_.next(start)) {
      const run_step order = std::exchange(waiting_[*engine], {});
      self_->send(order.reply_to, run(order));
      turns_.record(*engine, start, self_->clock().now());
    }
    if (turns_.has_waiting() && self_->clock().now() >= alarm_) {
      alarm_ = self_->clock().now() + fair_turns::patience;
      self_->delayed_send(self_, fair_turns::patience, tick{});
    }
  }

  step_result run(const run_step& order) {
    try {
      return engines_[order.engine]->run(order.work);
    } catch (const device_error&) {
      throw;
    } catch (const std::exception& error) {
      // The device is sound, and a replay would only fail again.
      spdlog::error("{}: a step failed on {}: {}", plan_.services[order.engine], plan_.name,
                    error.what());
      return {{}, std::string("The model failed: ") + error.what()};
    }
  }

  handle::pointer self_;
  device_plan plan_;
  std::size_t index_;
  node_actor node_;
  std::vector<std::unique_ptr<engine>> engines_;
  std::vector<run_step> waiting_;
  fair_turns turns_;
  /// When the last delayed tick is due.
  instant alarm_{};
};

} // namespace

device_actor spawn_device(caf::actor_system& system, const device_plan& plan, std::size_t index,
                          node_actor node) {
  return plan.own_thread ? spawn_hosted<device, caf::detached>(system, plan, index, std::move(node))
                         : spawn_hosted<device>(system, plan, index, std::move(node));
}

} // namespace troupe
