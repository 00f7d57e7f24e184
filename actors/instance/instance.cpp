#include "actors/instance/instance.hpp"

#include "actors/hosting.hpp"
#include "actors/instance/arrival_log.hpp"
#include "actors/instance/batcher.hpp"
#include "actors/instance/scheduler.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto load_period = 100ms;
/// The kernel has no portable way to say that memory is running short, so it is asked.
constexpr auto memory_period = 500ms;

instance_record describe(instance_record record, const engine_limits& limits,
                         const scheduling_settings& scheduling) {
  record.kind = limits.kind;
  record.layers = limits.layers;
  record.context = limits.context;
  record.batch_size = limits.batch_size;
  record.precision = limits.precision;
  if (limits.kind == instance_kind::batcher) {
    record.terms.max_items = limits.batch_size;
    record.terms.max_cost = limits.batch_tokens;
    return record;
  }
  record.terms = {};
  record.kv_total_tokens = std::uint64_t{limits.pages} * limits.page_tokens;
  record.role = scheduling.role;
  record.page_form = limits.page_form;
  record.takes_stages =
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
        place_(record_.id.service + " on " + record_.device), device_(std::move(device)),
        engine_(engine), cost_(loaded.cost) {
    if (loaded.limits.discard_group > 0)
      memory_shortfall_ = std::move(memory_shortfall);
    if (loaded.limits.kind == instance_kind::batcher)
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
              phase_ = current.state.phase;
              if (phase_ != draining::no)
                awaiting_idle_ = current.node;
              proceed();
              publish();
            },
            [this](orders& received) {
              log_arrivals(received, place_);
              policy().apply(std::move(received));
              proceed();
            },
            [this](instance_traffic& received) {
              log_arrivals(received, place_);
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
              device_step_ = started;
              if (!in_flight_)
                return;
              in_flight_->watched = started;
              set_alarm();
            },
            [this](step_result& result) {
              learn(*std::exchange(in_flight_, std::nullopt), result);
              policy().complete(std::move(result));
              const bool recovered = !std::exchange(record_.problem, {}).empty();
              proceed();
              if (recovered)
                publish();
            }};
  }

private:
  struct flight {
    /// This step, or the neighbour's that it waits for.
    step_started watched;
    /// Tokens, or the cost of items; 0 for copies of pages.
    std::size_t size = 0;
    /// Of this instance's layers, since a route may use only some.
    double depth = 1;
  };

  [[nodiscard]] instant now() const { return self_->clock().now(); }

  instance_policy& policy() {
    policy_->advance(now());
    return *policy_;
  }

  void start_step() {
    if (in_flight_)
      return;
    step next = policy_->next_step();
    if (next.empty())
      return;
    flight& leaving = in_flight_.emplace(device_step_);
    double layer_tokens = 0;
    for (const step_entry& entry : next.entries) {
      leaving.size += entry.tokens.size();
      generated_tokens_ += entry.samples ? 1 : 0;
      layer_tokens +=
          static_cast<double>(entry.tokens.size() * (entry.layers.end - entry.layers.begin));
    }
    if (leaving.size > 0)
      leaving.depth =
          layer_tokens /
          static_cast<double>(leaving.size * (record_.layers.end - record_.layers.begin));
    for (const batch_item& item : next.items)
      leaving.size += item.cost;
    computed_tokens_ += leaving.size;
    if (leaving.size > 0)
      batch_sizes_.add(batch_size_bounds, next.entries.size() + next.items.size());
    if (leaving.size > 0 && spdlog::should_log(spdlog::level::debug))
      spdlog::debug("{}: step of {}", place_, policy_->describe_step());
    const duration allowed =
        std::max<duration>(5s, 5 * std::max(cost_.predict(leaving.size), last_step_time_));
    if (now() + allowed > device_step_.overdue) // Otherwise a neighbour may still have the device.
      leaving.watched = {now(), now() + allowed};
    self_->send(device_, run_step{engine_, std::move(next), handle(self_), allowed});
  }

  void learn(const flight& landed, const step_result& result) {
    busy_ += result.time;
    if (landed.size == 0)
      return;
    last_step_time_ = result.time;
    if (result.failure.empty())
      cost_.observe(landed.size, landed.depth == 1
                                     ? result.time
                                     : from_seconds(to_seconds(result.time) / landed.depth));
  }

  /// A device that hangs blocks its own thread, but not this actor.
  void watch_step() {
    if (!in_flight_ || !record_.problem.empty() || now() < in_flight_->watched.overdue)
      return;
    record_.problem =
        fmt::format("it stalled: a step has not ended after {}",
                    format_duration(in_flight_->watched.overdue - in_flight_->watched.at));
    spdlog::error("{}: {}", place_, record_.problem);
    publish();
    proceed();
  }

  void watch_memory() {
    if (!memory_shortfall_ || now() < next_memory_check_)
      return;
    next_memory_check_ = now() + memory_period;
    const std::uint64_t wanted = memory_shortfall_();
    const std::uint64_t given = wanted > 0 ? policy().give_back(wanted) : 0;
    if (given == 0)
      return;
    spdlog::log(std::exchange(has_given_back_, true) ? spdlog::level::debug : spdlog::level::info,
                "{}: memory is running short, so the prefix cache gives back {}", place_,
                format_size(given));
    proceed();
  }

  void proceed() {
    if (!record_.problem.empty())
      policy_->drop_all(requeue::failed, record_.problem);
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
    if (in_flight_ && record_.problem.empty())
      due = std::min(due, in_flight_->watched.overdue);
    if (memory_shortfall_)
      due = std::min(due, next_memory_check_);
    if (unpublished_)
      due = std::min(due, last_published_ + load_period);
    if (due != instant::max())
      alarm_.set(self_, due);
  }

  void publish() {
    record_.state = !record_.problem.empty() ? instance_state::failing
                    : phase_ != draining::no ? instance_state::draining
                                             : instance_state::online;
    record_.load = policy_->load();
    record_.load.step_seconds = static_cast<float>(cost_.step_seconds);
    record_.load.token_seconds = static_cast<float>(cost_.token_seconds);
    record_.load.busy_ns = busy_.count();
    record_.load.computed_tokens = computed_tokens_;
    record_.load.generated_tokens = generated_tokens_;
    record_.load.batch_sizes = batch_sizes_;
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
  /// What the log calls it.
  std::string place_;
  device_actor device_;
  std::size_t engine_;
  std::unique_ptr<instance_policy> policy_;
  step_cost cost_;
  link_actor link_;
  updater_actor updater_;
  /// Set while the node drains.
  node_actor awaiting_idle_;
  draining phase_ = draining::no;
  std::optional<flight> in_flight_;
  /// The last that a shared device has begun.
  step_started device_step_;
  duration last_step_time_{};
  /// Null if its pages cannot be given back.
  std::function<std::uint64_t()> memory_shortfall_;
  instant next_memory_check_{};
  bool has_given_back_ = false;
  duration busy_{};
  std::uint64_t computed_tokens_ = 0;
  std::uint64_t generated_tokens_ = 0;
  histogram batch_sizes_;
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
