#include "actors/device/device.hpp"

#include "actors/device/fair_turns.hpp"
#include "actors/device/run_items.hpp"
#include "actors/device/trial_entry.hpp"
#include "actors/hosting.hpp"
#include "base/errors.hpp"

#include <algorithm>
#include <optional>

namespace troupe {
namespace {

/// A device that has had no step for this long is idle. The gaps within a reply are shorter.
constexpr std::chrono::milliseconds idle_time{10};

class device {
public:
  using handle = device_actor;
  static constexpr const char* name = "device";

  device(handle::pointer self, device_plan plan, std::size_t index, node_actor node)
      : self_(self), plan_(std::move(plan)), index_(index), node_(std::move(node)),
        instances_(plan_.services.size()), waiting_(plan_.services.size()),
        turns_(plan_.services.size()) {}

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
            [this](attach_engine& attached) {
              instances_.at(attached.engine) = std::move(attached.instance);
            },
            [this](tick) {
              if (engines_.empty())
                load();
              take_turn();
              use_idle_time();
            }};
  }

private:
  /// A simulated step, whose result waits until its time is up.
  struct held_result {
    instant due;
    engine_actor to;
    step_result result;
  };

  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void load() {
    engines_ = plan_.load();
    device_ready ready{index_};
    for (const auto& loaded : engines_) {
      ready.engines.push_back({loaded->limits(), warm_up(*loaded)});
      has_system_pages_ |= loaded->limits().discard_group > 0;
    }
    self_->send(node_, std::move(ready));
    expect_idle_time(now());
  }

  /// Runs a few steps, so that the first request pays for no lazy start, and the balancers know the
  /// speed at once.
  step_cost warm_up(engine& loaded) {
    const engine_limits limits = loaded.limits();
    return is_batched(limits.kind) ? warm_up(loaded, loaded.sample_items())
                                   : warm_up(loaded, limits);
  }

  duration time_step(engine& loaded, const step& work) const {
    const instant start = now();
    const duration simulated = loaded.run(work).time;
    return simulated + (now() - start);
  }

  /// The first step is cold and any may be interrupted, so the shortest time of each counts. One
  /// slow `single` would make tokens look free.
  step_cost compare_steps(engine& loaded, const step& single, std::size_t size, const step& larger,
                          expert_use experts = {}) const {
    duration single_time = time_step(loaded, single);
    duration larger_time = duration::max();
    for (int round = 0; round < 2; ++round) {
      larger_time = std::min(larger_time, time_step(loaded, larger));
      single_time = std::min(single_time, time_step(loaded, single));
    }
    return step_cost::through(single_time, size, larger_time, experts);
  }

  step_cost warm_up(engine& loaded, const std::vector<batch_item>& items) {
    if (items.empty())
      return {};
    std::uint64_t cost = 0;
    for (const batch_item& item : items)
      cost += item.cost;
    return compare_steps(loaded, {item_batch{items.front()}}, cost - items.front().cost + 1,
                         {items});
  }

  step_cost warm_up(engine& loaded, const engine_limits& limits) {
    const auto step_of = [&](std::uint32_t tokens) {
      step_entry entry =
          trial_entry(limits, tokens, 0, count_trial_pages(limits, tokens, 0).starts(), 0);
      entry.sampling = std::make_shared<sampling_options>();
      return step{forward_pass{entry}};
    };
    const std::uint32_t many = std::min({16U, limits.batch_tokens, limits.context});
    return compare_steps(loaded, step_of(1), many, step_of(many),
                         limits.layer_table.experts(limits.layers));
  }

  void take_turn() {
    if (held_ && now() >= held_->due) {
      self_->send(held_->to, std::move(held_->result));
      held_.reset();
    }
    const instant start = now();
    if (const auto engine = held_ ? std::nullopt : turns_.next(start)) {
      run_step order = std::exchange(waiting_[*engine], {});
      if (engines_.size() > 1) // A lone engine's step starts as soon as it is sent.
        for (const engine_actor& instance : instances_)
          if (instance)
            self_->send(instance, step_started{start, start + order.allowed});
      step_result result = run(order);
      const bool simulated = result.time > duration::zero();
      result.time = std::max(result.time, now() - start);
      turns_.record(*engine, start, start + result.time);
      expect_idle_time(start + result.time);
      if (simulated)
        held_ = {start + result.time, order.reply_to, std::move(result)};
      else
        self_->send(order.reply_to, std::move(result));
    }
    if (held_)
      alarm_.set(self_, held_->due);
    else if (turns_.has_waiting())
      alarm_.set(self_, now() + fair_turns::anticipation);
  }

  /// Only engines whose pages are the system's memory have a use for it, so no others pay for the
  /// timer.
  void expect_idle_time(instant last_step_end) {
    if (!has_system_pages_)
      return;
    idle_from_ = last_step_end + idle_time;
    alarm_.set(self_, *idle_from_);
  }

  /// Does one piece at a time, so that a step which arrives meanwhile waits for no more.
  void use_idle_time() {
    if (!idle_from_ || turns_.has_waiting())
      return;
    if (now() < *idle_from_)
      alarm_.set(self_, *idle_from_);
    else if (std::ranges::any_of(engines_, &engine::use_idle_time))
      self_->send(self_, tick{});
    else
      idle_from_.reset();
  }

  step_result run(run_step& order) {
    if (auto* items = std::get_if<item_batch>(&order.work.work))
      return run_items(*engines_[order.engine], std::move(*items));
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
  std::vector<engine_actor> instances_;
  std::vector<run_step> waiting_;
  fair_turns turns_;
  std::optional<held_result> held_;
  bool has_system_pages_ = false;
  /// When the engines may begin to work ahead; unset once they have finished.
  std::optional<instant> idle_from_;
  alarm alarm_;
};

} // namespace

device_actor spawn_device(caf::actor_system& system, const device_plan& plan, std::size_t index,
                          node_actor node) {
  return plan.own_thread ? spawn_hosted<device, caf::detached>(system, plan, index, std::move(node))
                         : spawn_hosted<device>(system, plan, index, std::move(node));
}

} // namespace troupe
