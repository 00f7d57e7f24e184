#pragma once

#include "base/units.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <spdlog/spdlog.h>

#include <functional>
#include <map>

namespace troupe {

/// CAF's deterministic scheduler and its virtual clock. It must outlive its nodes. While it lives,
/// nothing is logged unless the level is debug.
class virtual_world {
public:
  /// The actors that one call has spawned, and all that they spawn.
  using process = std::uint32_t;

  virtual_world()
      : system(configured(config_)),
        scheduler_(static_cast<caf::scheduler::test_coordinator&>(system.scheduler())),
        clock_(scheduler_.clock()) {
    if (log_level_ > spdlog::level::debug)
      spdlog::set_level(spdlog::level::off);
  }

  virtual_world(const virtual_world&) = delete;
  virtual_world& operator=(const virtual_world&) = delete;

  ~virtual_world() {
    clock_.cancel_all();
    spdlog::set_level(log_level_);
  }

  [[nodiscard]] instant now() const { return clock_.current_time; }

  /// Runs until no actor has a message to handle, which takes no time.
  void run() {
    while (run_message()) {
    }
  }

  void run_messages(std::size_t count) {
    while (count > 0 && run_message())
      --count;
  }

  void pass(duration time) {
    const instant end = now() + time;
    const auto due = [](const auto& queue) {
      return queue.empty() ? instant::max() : queue.begin()->first;
    };
    for (run(); std::min(due(clock_.schedule()), due(events_)) <= end; run())
      if (due(clock_.schedule()) <= due(events_)) {
        clock_.trigger_timeout();
      } else {
        clock_.current_time = due(events_);
        events_.extract(events_.begin()).mapped()();
      }
    clock_.current_time = end;
  }

  /// Schedules an event. Those of the same instant keep their order.
  void at(instant time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

  process start_process(const std::function<void()>& spawn) {
    adopt_new_actors(0);
    spawn();
    adopt_new_actors(++last_process_);
    return last_process_;
  }

  /// Stops a process, whose messages and timers pile up until it is thawed.
  void freeze(process stopped) { frozen_.try_emplace(stopped); }

  void thaw(process stopped) {
    if (const auto parked = frozen_.extract(stopped))
      scheduler_.jobs.insert(scheduler_.jobs.end(), parked.mapped().begin(), parked.mapped().end());
  }

private:
  static caf::actor_system_config& configured(caf::actor_system_config& config) {
    return config.set("scheduler.policy", caf::atom("testing"));
  }

  void adopt_new_actors(process owner) { owners_.resize(system.latest_actor_id() + 1, owner); }

  bool run_message() {
    for (auto& jobs = scheduler_.jobs; !jobs.empty(); jobs.pop_front()) {
      const caf::actor_id actor = static_cast<caf::scheduled_actor*>(jobs.front())->id();
      adopt_new_actors(0);
      const process owner = owners_[actor];
      if (const auto parked = frozen_.find(owner); parked != frozen_.end()) {
        parked->second.push_back(jobs.front());
        continue;
      }
      scheduler_.try_run_once();
      adopt_new_actors(owner);
      return true;
    }
    return false;
  }

  spdlog::level::level_enum log_level_ = spdlog::get_level();
  caf::actor_system_config config_;

public:
  caf::actor_system system;

private:
  caf::scheduler::test_coordinator& scheduler_;
  caf::detail::test_actor_clock& clock_;
  std::multimap<instant, std::function<void()>> events_;
  /// Each actor's process, by the actor's id; 0 for none.
  std::vector<process> owners_;
  process last_process_ = 0;
  std::map<process, std::vector<caf::resumable*>> frozen_;
};

} // namespace troupe
