#include "actors/instance/instance.hpp"

#include "actors/hosting.hpp"
#include "actors/instance/scheduler.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto load_period = 100ms;

class generator {
public:
  using handle = generator_actor;
  static constexpr const char* name = "instance";

  generator(handle::pointer self, instance_record record, device_actor device, std::size_t engine,
            const loaded_engine& loaded, const scheduling_settings& scheduling)
      : self_(self), record_(std::move(record)), device_(std::move(device)), engine_(engine),
        scheduler_(make_scheduler(loaded.limits, scheduling)), cost_(loaded.cost) {}

  handle::behavior_type make_behavior() {
    return {[this](const wiring& current) {
              // The dispatchers replay all that a lost link may have garbled.
              if (std::exchange(link_, current.link) != current.link)
                scheduler_->drop_all(hand_back::no, "");
              updater_ = current.updater;
              phase_ = current.state.phase;
              if (phase_ != draining::no)
                awaiting_idle_ = current.node;
              proceed();
              publish();
            },
            [this](orders& received) {
              const address dispatcher = received.from;
              if (auto refusals = scheduler_->apply(std::move(received)); !refusals.empty())
                report({{dispatcher, std::move(refusals)}});
              proceed();
            },
            [this](peer_lost lost) {
              scheduler_->drop(lost.peer);
              proceed();
            },
            [this](tick) {
              watch_step();
              if (unpublished_)
                publish();
            },
            [this](step_result& result) {
              const flight landed = *std::exchange(in_flight_, std::nullopt);
              last_round_trip_ = now() - landed.start;
              busy_ += result.time;
              if (result.failure.empty())
                cost_.observe(landed.tokens, result.time);
              scheduler::updates made = scheduler_->complete(std::move(result));
              const bool recovered = !std::exchange(record_.problem, {}).empty();
              start_step(); // First, so that the device works while the tokens travel.
              report(std::move(made));
              proceed();
              if (recovered)
                publish();
            }};
  }

private:
  struct flight {
    instant start;
    std::size_t tokens = 0;
    instant overdue;
  };

  [[nodiscard]] instant now() const { return self_->clock().now(); }

  void start_step() {
    if (in_flight_)
      return;
    step next = scheduler_->next_step();
    if (next.entries.empty())
      return;
    std::size_t tokens = 0;
    for (const step_entry& entry : next.entries)
      tokens += entry.tokens.size();
    if (spdlog::should_log(spdlog::level::debug))
      spdlog::debug("{} on {}: step of {}", record_.id.service, record_.device,
                    scheduler_->describe_step());
    // The round trip includes waiting for the device's other engines.
    const duration expected = std::max(cost_.predict(tokens), last_round_trip_);
    in_flight_ = {now(), tokens, now() + std::max<duration>(5s, 5 * expected)};
    self_->send(device_, run_step{engine_, std::move(next), handle(self_)});
    alarm_.set(self_, in_flight_->overdue);
  }

  /// A device that hangs blocks its own thread, but not this actor.
  void watch_step() {
    if (!in_flight_ || !record_.problem.empty())
      return;
    if (now() < in_flight_->overdue) {
      alarm_.set(self_, in_flight_->overdue);
      return;
    }
    record_.problem = fmt::format("it stalled: a step has not ended after {}",
                                  format_duration(in_flight_->overdue - in_flight_->start));
    spdlog::error("{} on {}: {}", record_.id.service, record_.device, record_.problem);
    publish();
    proceed();
  }

  void proceed() {
    if (!record_.problem.empty())
      report(scheduler_->drop_all(hand_back::failed, record_.problem));
    else if (phase_ == draining::leaving)
      report(scheduler_->drop_all(hand_back::moved, "its node is stopping"));
    start_step();
    if (scheduler_->idle() || now() >= last_published_ + load_period)
      publish();
    else if (!std::exchange(unpublished_, true))
      alarm_.set(self_, last_published_ + load_period);
    if (awaiting_idle_ && scheduler_->idle())
      self_->send(std::exchange(awaiting_idle_, nullptr), drained{record_.instance});
  }

  void publish() {
    record_.state = !record_.problem.empty() ? instance_state::failing
                    : phase_ != draining::no ? instance_state::draining
                                             : instance_state::online;
    record_.load = scheduler_->load();
    record_.load.step_seconds = static_cast<float>(cost_.step_seconds);
    record_.load.token_seconds = static_cast<float>(cost_.token_seconds);
    record_.load.busy_ns = busy_.count();
    last_published_ = now();
    unpublished_ = false;
    self_->send(updater_, announce{record_.instance, {record_}});
  }

  void report(scheduler::updates made) {
    for (auto& [dispatcher, updates] : made)
      self_->send(link_, step_report{record_.instance, dispatcher, std::move(updates)});
  }

  handle::pointer self_;
  instance_record record_;
  device_actor device_;
  std::size_t engine_;
  std::unique_ptr<scheduler> scheduler_;
  step_cost cost_;
  link_actor link_;
  updater_actor updater_;
  /// Set while the node drains.
  node_actor awaiting_idle_;
  draining phase_ = draining::no;
  std::optional<flight> in_flight_;
  duration last_round_trip_{};
  duration busy_{};
  instant last_published_{};
  bool unpublished_ = false;
  alarm alarm_;
};

} // namespace

generator_actor spawn_generator(caf::actor_system& system, instance_record record,
                                device_actor device, std::size_t engine,
                                const loaded_engine& loaded,
                                const scheduling_settings& scheduling) {
  return spawn_hosted<generator>(system, std::move(record), std::move(device), engine, loaded,
                                 scheduling);
}

} // namespace troupe
