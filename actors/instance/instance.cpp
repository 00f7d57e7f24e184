#include "actors/instance/instance.hpp"

#include "actors/hosting.hpp"
#include "actors/instance/arrival_log.hpp"
#include "actors/instance/batcher.hpp"
#include "actors/instance/scheduler.hpp"
#include "actors/instance/step_monitor.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto load_period = 100ms;
/// The kernel has no portable way to say that memory is running short, so it is asked.
constexpr auto memory_period = 500ms;

instance_record describe(instance_record record, const engine_limits& limits,
                         const scheduling_settings& scheduling) {
  record.layers = limits.layers;
  record.context = limits.context;
  record.batch_size = limits.batch_size;
  record.precision = limits.precision;
  if (auto* batches = std::get_if<batcher_details>(&record.details)) {
    batches->terms.max_items = limits.batch_size;
    batches->terms.max_cost = limits.batch_tokens;
    return record;
  }
  generator_details& details = record.generator();
  details.kv_total_tokens = std::uint64_t{limits.pages} * limits.page_tokens;
  details.groups = limits.groups;
  details.page_tokens = limits.page_tokens;
  details.page_bytes = limits.page_bytes;
  details.row_bytes = limits.row_bytes();
  details.role = scheduling.role;
  details.page_form = limits.page_form;
  details.takes_stages =
      scheduling.scheduler == scheduler_kind::chunked && scheduling.role == instance_role::mixed;
  return record;
}

class instance {
public:
  using handle = engine_actor;
  static constexpr const char* name = "instance";

  instance(handle::pointer self, instance_record record, device_actor device, std::size_t engine,
           const loaded_engine& loaded, const scheduling_settings& scheduling,
           std::function<std::uint64_t()> memory_shortfall)
      : self_(self), record_(describe(std::move(record), loaded.limits, scheduling)),
        log_name_(record_.id.service + " on " + record_.device), device_(std::move(device)),
        engine_(engine), steps_(loaded) {
    if (loaded.limits.discard_group > 0)
      memory_shortfall_ = std::move(memory_shortfall);
    if (record_.is<batcher_details>())
      policy_ = std::make_unique<batcher>(loaded.limits);
    else
      policy_ = make_scheduler(loaded.limits, scheduling);
  }

  handle::behavior_type make_behavior() {
    self_->send(device_, attach_engine{engine_, handle(self_)});
    return {[this](const wiring& current) {
              // The dispatchers replay all that a lost link may have garbled.
              if (std::exchange(link_, current.link) != current.link)
                policy().drop_all(requeue::no, "");
              updater_ = current.updater;
              phase_ = current.phase;
              if (phase_ != draining::no)
                awaiting_idle_ = current.node;
              proceed();
              publish();
            },
            [this](orders& received) {
              log_arrivals(received, log_name_);
              policy().apply(std::move(received));
              proceed();
            },
            [this](instance_traffic& received) {
              log_arrivals(received, log_name_);
              policy().receive(std::move(received));
              proceed();
            },
            [this](peer_lost lost) {
              policy().drop(lost.peer);
              proceed();
            },
            [this](tick) {
              watch_step();
              watch_memory();
              if (unpublished_)
                publish();
              if (const auto due = policy_->next_deadline(); due && *due <= now()) {
                policy_->advance(now());
                proceed();
              }
              set_alarm();
            },
            [this](step_started started) {
              steps_.note_start(started);
              set_alarm();
            },
            [this](step_result& result) {
              const bool recovered = !steps_.problem().empty();
              steps_.end(result);
              policy().complete(std::move(result));
              proceed();
              if (recovered)
                publish();
            }};
  }

private:
  [[nodiscard]] instant now() const { return self_->clock().now(); }

  instance_policy& policy() {
    policy_->advance(now());
    return *policy_;
  }

  void start_step() {
    if (steps_.in_flight())
      return;
    step next = policy_->next_step();
    if (next.empty())
      return;
    if (spdlog::should_log(spdlog::level::debug) && !std::holds_alternative<page_copies>(next.work))
      spdlog::debug("{}: step of {}", log_name_, policy_->describe_step());
    const duration allowed = steps_.begin(next, now());
    self_->send(device_, run_step{engine_, std::move(next), handle(self_), allowed});
  }

  /// A device that hangs blocks its own thread, but not this actor.
  void watch_step() {
    if (!steps_.check(now()))
      return;
    spdlog::error("{}: {}", log_name_, steps_.problem());
    publish();
    proceed();
  }

  void watch_memory() {
    if (!memory_shortfall_ || now() < next_memory_check_)
      return;
    next_memory_check_ = now() + memory_period;
    const std::uint64_t wanted = memory_shortfall_();
    const std::uint64_t given = wanted > 0 ? policy().release_memory(wanted) : 0;
    if (given == 0)
      return;
    spdlog::log(std::exchange(has_released_, true) ? spdlog::level::debug : spdlog::level::info,
                "{}: memory is running short, so the prefix cache gives back {}", log_name_,
                format_size(given));
    proceed();
  }

  void proceed() {
    if (!steps_.problem().empty())
      policy_->drop_all(requeue::failed, steps_.problem());
    else if (phase_ == draining::leaving)
      policy_->drop_all(requeue::moved, "its node is stopping");
    start_step(); // First, so that the device works while the results travel.
    send_mail();
    unpublished_ = true;
    // Whether it has work is told at once, so that "idle" in its own node's status can be trusted.
    if (policy_->idle() || published_idle_ || now() >= last_published_ + load_period)
      publish();
    set_alarm();
    if (awaiting_idle_ && policy_->idle())
      self_->send(std::exchange(awaiting_idle_, nullptr), drained{record_.instance});
  }

  void set_alarm() {
    instant due = policy_->next_deadline().value_or(instant::max());
    due = std::min(due, steps_.next_deadline().value_or(due));
    if (memory_shortfall_)
      due = std::min(due, next_memory_check_);
    if (unpublished_)
      due = std::min(due, last_published_ + load_period);
    if (due != instant::max())
      alarm_.set(self_, due);
  }

  void publish() {
    record_.problem = steps_.problem();
    record_.state = !record_.problem.empty() ? instance_state::failing
                    : phase_ != draining::no ? instance_state::draining
                                             : instance_state::online;
    record_.load = policy_->load();
    steps_.describe(record_.load);
    last_published_ = now();
    unpublished_ = false;
    published_idle_ = policy_->idle();
    self_->send(updater_, announce{record_.instance, {record_}});
  }

  void send_mail() {
    instance_mail mail = policy_->take_mail();
    const auto send_all = [this](auto& packets) {
      for (auto& [receiver, packet] : packets) {
        packet.from = record_.instance;
        packet.to = receiver;
        self_->send(link_, std::move(packet));
      }
    };
    send_all(mail.reports);
    send_all(mail.traffic);
  }

  handle::pointer self_;
  instance_record record_;
  /// What the log calls the instance.
  std::string log_name_;
  device_actor device_;
  std::size_t engine_;
  std::unique_ptr<instance_policy> policy_;
  step_monitor steps_;
  link_actor link_;
  updater_actor updater_;
  /// The node to tell once it is idle; set while the node drains.
  node_actor awaiting_idle_;
  draining phase_ = draining::no;
  /// Says how short of memory the machine is; null if its pages cannot be given back.
  std::function<std::uint64_t()> memory_shortfall_;
  instant next_memory_check_{};
  bool has_released_ = false;
  instant last_published_{};
  bool unpublished_ = false;
  bool published_idle_ = false;
  alarm alarm_;
};

} // namespace

engine_actor spawn_instance(caf::actor_system& system, instance_record record, device_actor device,
                            std::size_t engine, const loaded_engine& loaded,
                            const scheduling_settings& scheduling,
                            std::function<std::uint64_t()> memory_shortfall) {
  return spawn_hosted<instance>(system, std::move(record), std::move(device), engine, loaded,
                                scheduling, std::move(memory_shortfall));
}

} // namespace troupe
