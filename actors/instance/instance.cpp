#include "actors/instance/instance.hpp"

#include "actors/hosting.hpp"
#include "actors/instance/chunked_scheduler.hpp"

namespace troupe {
namespace {

class instance {
public:
  using handle = instance_actor;
  static constexpr const char* name = "instance";

  instance(handle::pointer self, instance_record record, device_actor device, std::size_t engine,
           const engine_limits& limits)
      : self_(self), record_(std::move(record)), device_(std::move(device)), engine_(engine),
        scheduler_(limits) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              // The dispatchers replay all that a lost link may have garbled.
              if (std::exchange(link_, current.link) != current.link)
                scheduler_.drop(std::nullopt);
              if (std::exchange(updater_, current.updater) != current.updater)
                self_->send(updater_, announce{record_});
              proceed();
            },
            [this](orders& received) {
              const address dispatcher = received.from;
              if (auto refusals = scheduler_.apply(std::move(received)); !refusals.empty())
                report(dispatcher, std::move(refusals));
              proceed();
            },
            [this](peer_lost lost) {
              scheduler_.drop(lost.peer);
              proceed();
            },
            [this](step_result& result) {
              chunked_scheduler::updates made = scheduler_.complete(std::move(result));
              stepping_ = false;
              proceed(); // First, so that the device works while the tokens travel.
              for (auto& [dispatcher, updates] : made)
                report(dispatcher, std::move(updates));
            }};
  }

private:
  void proceed() {
    if (!stepping_) {
      step next = scheduler_.next_step();
      stepping_ = !next.entries.empty();
      if (stepping_)
        self_->send(device_, run_step{engine_, std::move(next), handle(self_)});
    }
    if (const instance_load load = scheduler_.load(); std::exchange(record_.load, load) != load)
      self_->send(updater_, report_load{record_.instance, load});
  }

  void report(address dispatcher, std::vector<sequence_update> updates) {
    self_->send(link_, step_report{record_.instance, dispatcher, std::move(updates)});
  }

  handle::pointer self_;
  instance_record record_;
  device_actor device_;
  std::size_t engine_;
  chunked_scheduler scheduler_;
  link_actor link_;
  updater_actor updater_;
  bool stepping_ = false;
};

} // namespace

instance_actor spawn_instance(caf::actor_system& system, instance_record record,
                              device_actor device, std::size_t engine,
                              const engine_limits& limits) {
  return spawn_hosted<instance>(system, std::move(record), std::move(device), engine, limits);
}

} // namespace troupe
