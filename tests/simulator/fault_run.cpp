#include "tests/simulator/fault_run.hpp"

#include "actors/instance/row_window.hpp"
#include "simulator/fault_schedule.hpp"
#include "tests/simulator/progress_audit.hpp"
#include "tests/simulator/queue_audit.hpp"
#include "tests/simulator/random_scenario.hpp"
#include "tests/simulator/traced_engine.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using cause = request_failure::kind;

constexpr duration review_period = 500ms;

const std::shared_ptr<const model_card>& card() {
  static const auto shared = scripted_card();
  return shared;
}

std::vector<token_id> unbroken_reply(const fault_plan& plan, const prompt& asked) {
  if (plan.audit.has_pages)
    return continuation(asked.tokens, asked.max_tokens);
  const auto alone = make_simulated_engine(plan.cluster.pools.front().device, *card());
  step_entry entry{.layers = alone->limits().layers,
                   .position = static_cast<std::uint32_t>(asked.tokens.size() - 1),
                   .tokens = {asked.tokens.back()},
                   .samples = true,
                   .sampling =
                       std::make_shared<sampling_options>(sampling_options{.temperature = 0})};
  std::vector<token_id> reply;
  for (; reply.size() < asked.max_tokens; ++entry.position)
    reply.push_back(entry.tokens[0] = alone->run({forward_pass{entry}}).entries[0].tokens[0].token);
  return reply;
}

void log_plan(const fault_plan& plan) {
  const auto describe = [](const scenario_link& line) {
    return fmt::format("{} and {} B/s", format_duration(line.delay), line.bytes_per_s.value_or(0));
  };
  spdlog::debug("links of {}, losing 1 frame in {}; rows of {} B; balancer {}",
                describe(plan.cluster.link), plan.loss_odds, plan.cluster.activation_bytes,
                static_cast<int>(plan.cluster.admission.balancer));
  for (const pair_link& each : plan.pair_links)
    spdlog::debug("{} and {} have {}", each.one, each.other, describe(each.limits));
  for (const planned_cut& each : plan.cuts)
    spdlog::debug("{} and {} are cut at {}", each.one, each.other, format_duration(each.at));
  for (const scenario_pool& pool : plan.cluster.pools)
    spdlog::debug("{} machines with scheduler {}, role {}, {} places and a context of {}",
                  pool.count, static_cast<int>(pool.scheduling.scheduler),
                  static_cast<int>(pool.scheduling.role), pool.device.max_batch_size.value(),
                  context_of(pool));
}

class fault_run {
public:
  explicit fault_run(const fault_plan& plan)
      : plan_(plan), cluster_(plan.cluster, options()), faults_(plan, cluster_),
        progress_(plan, faults_, ledger_), queues_(plan, cluster_, faults_, ledger_) {}

  fault_run_result run() {
    try {
      break_things();
      heal_cuts();
      check_recovery();
    } catch (const std::exception& error) {
      note_violation(error.what());
    }
    is_over_ = true;
    count_work();
    return result_;
  }

private:
  struct request {
    request_id id = 0;
    const planned_request* planned = nullptr;
    duration arrival{};
    /// Of an unbroken run, and of each choice so far.
    std::vector<token_id> expected;
    std::vector<std::size_t> received;
    /// Whether its client has gone, or the dispatcher that had it.
    bool may_be_dropped = false;
    bool came_during_cut = false;
    bool ended = false;
    bool served = false;
  };

  struct client final : reply_sink {
    client(fault_run& owner, request& own) : run(owner), sent(own) {}
    client(const client&) = delete;
    client& operator=(const client&) = delete;
    ~client() override { run.drop(sent); } // NOLINT(bugprone-exception-escape)

    bool deliver(const choice_delta& delta, const token_usage&) override {
      return run.receive(sent, delta);
    }
    void finish(const token_usage& total) override { run.finish(sent, total); }
    void fail(const request_failure& failure) override { run.fail(sent, failure); }

    fault_run& run;
    request& sent;
  };

  cluster_options options() {
    return {.seed = plan_.seed,
            .card = card(),
            .make_engine =
                [this](const simulated_pool& device, layer_range layers) {
                  has_loaded_ = true;
                  return std::make_unique<traced_engine>(
                      std::make_unique<audited_engine>(device, *card(), layers, plan_.audit),
                      ledger_);
                },
            .is_idle = [this] { return live_ == 0; },
            .on_record =
                [this](const instance_record& record) {
                  is_overdrawn_ |= record.load.kv_used_tokens > record.generator().kv_total_tokens;
                },
            .full_mesh = plan_.full_mesh,
            .separate_nodes = true,
            .doors = plan_.doors,
            .pair_links = plan_.pair_links,
            .loss_odds = plan_.loss_odds};
  }

  void count_work() {
    fault_run_counts& counts = result_.counts;
    for (const applied_fault& each : cluster_.faults())
      count_fault(each.node, each.met_work);
    for (const simulated_instance& each : cluster_.instances()) {
      counts.transfers += each.transfers;
      counts.stages += plan_.cluster.pools[each.pool].has_spans() ? each.served : 0;
    }
    counts.requests = requests_.size();
    counts.full_windows = queues_.most_row_bytes() > row_window::shared_bytes / 2 ? 1 : 0;
  }

  void count_fault(std::uint32_t node, bool met_work) {
    (node < plan_.machines() ? result_.counts.faults : result_.counts.door_faults) +=
        met_work ? 1 : 0;
  }

  /// Keeps the first that is not empty.
  void note_violation(std::string_view broken, const request* about = nullptr) {
    if (!broken.empty() && result_.violation.empty())
      result_.violation = fmt::format("at {}: {}{}", format_duration(now()),
                                      about ? fmt::format("request {} ", about->id) : "", broken);
  }

  void require(bool holds, std::string_view otherwise, const request* about = nullptr) {
    if (!holds)
      note_violation(otherwise, about);
  }

  [[nodiscard]] duration now() const { return cluster_.now(); }

  void record(const request& sent, std::uint64_t event) {
    for (const std::uint64_t part : {sent.id, event, static_cast<std::uint64_t>(now().count())})
      result_.digest = (result_.digest ^ part) * 0x100000001B3;
  }

  /// A dead front door takes no request.
  void submit(const planned_request& planned) {
    if (!cluster_.is_alive(plan_.machines() + planned.door))
      return;
    request& sent =
        requests_.emplace_back(request{.id = requests_.size(),
                                       .planned = &planned,
                                       .arrival = now(),
                                       .expected = unbroken_reply(plan_, planned.asked),
                                       .received = std::vector<std::size_t>(planned.choices),
                                       .came_during_cut = !lasting_cuts_.empty()});
    ++live_;
    spdlog::debug("request {} has {} tokens, and wants {}", sent.id, planned.asked.tokens.size(),
                  planned.asked.max_tokens);
    progress_.begin(sent.id, planned, now());
    if (planned.paused_until > now())
      events_.emplace(planned.paused_until, [this, &sent] {
        cluster_.send(resume_request{sent.id}, sent.planned->door);
      });
    if (planned.cancelled_at)
      events_.emplace(*planned.cancelled_at, [this, &sent] {
        sent.may_be_dropped = true;
        cluster_.send(cancel_request{sent.id}, sent.planned->door);
      });
    generation_request asked{{planned.asked}, planned.choices};
    asked.sampling.temperature = 0;
    asked.sampling.seed = sent.id;
    cluster_.send(submit_request{sent.id, std::move(asked), std::make_shared<client>(*this, sent)},
                  planned.door);
  }

  bool receive(request& sent, const choice_delta& delta) {
    require(!sent.ended, "got a token after its end", &sent);
    for (const scored_token& next : delta.tokens) {
      const std::size_t position = sent.received.at(delta.choice)++;
      require(position < sent.expected.size() && next.token == sent.expected[position],
              "got a wrong, repeated or skipped token", &sent);
      record(sent, next.token);
    }
    if (!sent.ended)
      note_violation(progress_.note_token(sent.id, delta.choice, now()), &sent);
    return now() >= sent.planned->paused_until;
  }

  void end(request& sent) {
    require(!sent.ended, "ended twice", &sent);
    live_ -= std::exchange(sent.ended, true) ? 0 : 1;
    record(sent, 0);
    progress_.end(sent.id, now());
    queues_.note_end(sent.id);
  }

  void finish(request& sent, const token_usage& usage) {
    end(sent);
    const std::uint32_t choices = sent.planned->choices;
    require(std::ranges::count(sent.received, sent.expected.size()) == choices &&
                usage.completion == sent.expected.size() * choices,
            "finished with tokens missing", &sent);
    sent.served = true;
    ++result_.counts.served;
    result_.counts.served_despite_cut += sent.came_during_cut && !lasting_cuts_.empty() ? 1 : 0;
  }

  void fail(request& sent, const request_failure& failure) {
    end(sent);
    spdlog::debug("request {} failed: {}", sent.id, failure.message);
    require(is_excused(sent, failure), "failed: " + failure.message, &sent);
  }

  void drop(request& sent) {
    if (is_over_ || sent.ended)
      return;
    require(sent.may_be_dropped, "was dropped without an answer", &sent);
    end(sent);
  }

  /// One fault alone is no reason to give a request up, or to refuse one that has a route.
  [[nodiscard]] bool is_excused(const request& sent, const request_failure& failure) const {
    const admission_settings& limits = plan_.cluster.admission;
    const std::uint32_t door = sent.planned->door;
    const bool met_several = faults_.faults_since(sent.arrival) > 1;
    switch (failure.cause) {
    case cause::queue_full:
      return live_ >= limits.max_queue;
    case cause::unavailable:
      return met_several || progress_.was_severed(door, now());
    case cause::too_late:
      return (sent.received.front() == 0 &&
              now() - sent.arrival >= limits.max_latency.value_or(duration::max())) ||
             !faults_.has_route(door, sent.planned->context());
    default:
      return met_several && failure.message.starts_with("The request was given up");
    }
  }

  void expect_drops(std::uint32_t node) {
    for (request& each : requests_)
      each.may_be_dropped |= plan_.machines() + each.planned->door == node;
  }

  /// Enters the cluster's latest faults in the history.
  void note_faults() {
    for (; faults_noted_ < cluster_.faults().size(); ++faults_noted_) {
      const applied_fault& begun = cluster_.faults()[faults_noted_];
      spdlog::debug("a fault of kind {} on node {} lasts {}", static_cast<int>(begun.kind),
                    begun.node, format_duration(begun.length));
      const duration over = begun.at + begun.length;
      faults_.note(over, begun.kind != fault_kind::crash && begun.kind != fault_kind::restart);
      last_fault_end_ = std::max(last_fault_end_, over);
    }
  }

  void begin_cut(const planned_cut& cut) {
    cluster_.cut_link(cut.one, cut.other);
    count_fault(std::max(cut.one, cut.other), live_ > 0);
    if (cut.length) {
      faults_.note(now() + *cut.length, true);
      events_.emplace(now() + *cut.length,
                      [this, &cut] { cluster_.heal_link(cut.one, cut.other); });
    } else {
      faults_.note_lasting_cut(cut.one, cut.other);
      lasting_cuts_.push_back(cut);
    }
  }

  void crash(const planned_crash& planned) {
    const bool met_work = live_ > 0;
    if (planned.role == "dispatcher")
      expect_drops(planned.node);
    if (!cluster_.crash_actor(planned.node, planned.role))
      return;
    faults_.note(now(), false);
    count_fault(planned.node, met_work);
  }

  void break_things() {
    for (const planned_request& each : plan_.requests)
      events_.emplace(each.arrival, [this, &each] { submit(each); });
    for (const planned_cut& each : plan_.cuts)
      events_.emplace(each.at, [this, &each] { begin_cut(each); });
    for (const planned_crash& each : plan_.crashes)
      events_.emplace(each.at, [this, &each] { crash(each); });
    for (const fault& each : plan_.door_faults)
      events_.emplace(each.at.value(), [this, &each] {
        if (each.kind == fault_kind::crash || each.kind == fault_kind::restart)
          expect_drops(each.node.value());
        cluster_.inflict(each, each.node.value());
      });
    events_.emplace(plan_.busy_time, [] {});

    fault_schedule schedule(plan_.cluster, plan_.seed);
    while (!events_.empty()) {
      if (schedule.next_time() <= std::min(events_.begin()->first, plan_.busy_time)) {
        run_until(schedule.next_time());
        schedule.inflict_next(cluster_);
      } else {
        run_until(events_.begin()->first);
        events_.extract(events_.begin()).mapped()();
      }
      note_faults();
    }
    run_until(last_fault_end_);
  }

  /// Throws once a promise has been broken, since a run that has gone wrong may go on for long.
  void run_until(duration time) {
    for (; next_review_ <= time; next_review_ += review_period) {
      cluster_.run_until(next_review_);
      spdlog::debug("the time is {}", format_duration(now()));
      require(!is_overdrawn_, "memory is overdrawn");
      note_violation(progress_.review(now()));
      note_violation(queues_.review());
      check_calm();
      if (!result_.violation.empty())
        throw std::runtime_error(result_.violation);
    }
    cluster_.run_until(time);
  }

  /// A request keeps the route that it got before a cut was noticed, and meets the cut only when
  /// its turn comes.
  [[nodiscard]] bool may_hold_cut_route() const {
    return !lasting_cuts_.empty() && std::ranges::any_of(requests_, [this](const request& each) {
      return !each.ended && each.arrival <= faults_.held_up_until();
    });
  }

  /// Without a fault, no node loses another, no instance fails under a request, and no announcement
  /// comes too late. A machine that moves to other layers ends its instance, and has no record for
  /// a moment.
  void check_calm() {
    const bool has_hung_up = std::exchange(hang_ups_, cluster_.hang_ups()) != cluster_.hang_ups();
    const std::uint64_t earlier_failovers = std::exchange(failovers_, cluster_.survey_failovers());
    if (std::exchange(has_loaded_, false) || may_hold_cut_route())
      last_excuse_ = now();
    if (now() <= faults_.settled_at() + review_period)
      return;
    require(!has_hung_up, "a node lost another without a fault");
    require(failovers_ == earlier_failovers || now() <= last_excuse_ + 2 * review_period,
            "an instance failed under a request without a fault");
    if (live_ == 0)
      return;
    std::ptrdiff_t reached = 0;
    for (const std::uint32_t node : cluster_.living_nodes())
      reached += faults_.reaches(0, node) && plan_.pool_of(node).span_limits.empty() ? 1 : 0;
    require(std::ranges::count_if(cluster_.survey_instances(),
                                  [](const instance_record& record) {
                                    return record.generator().span_limits.empty();
                                  }) == reached,
            "the front door does not know the instances that it reaches");
  }

  template <class Condition>
  void await(duration timeout, Condition holds, const char* otherwise) {
    for (const duration limit = now() + timeout; !holds(); run_until(next_review_))
      if (now() >= limit)
        throw std::runtime_error(otherwise);
  }

  void heal_cuts() {
    await(
        request_timeout, [this] { return !progress_.has_sound_request(); },
        "a request never ended");
    for (const planned_cut& each : std::exchange(lasting_cuts_, {}))
      cluster_.heal_link(each.one, each.other);
    faults_.note_healing();
  }

  void await_quiet() {
    await(2 * request_timeout, [this] { return live_ == 0; }, "a request never ended");
    const auto is_free = [](const instance_record& record) {
      return record.state == instance_state::online && record.load.kv_used_tokens == 0 &&
             record.load.running + record.load.waiting == 0;
    };
    await(
        simulated_cluster::recovery_time,
        [&] {
          const std::vector<instance_record> known = cluster_.survey_instances();
          return known.size() == cluster_.living_nodes().size() &&
                 std::ranges::all_of(known, is_free) && longest_context(known, scripted_layers) > 0;
        },
        "after healing, an instance or a layer is missing, or work or pages are still held");
    await(
        simulated_cluster::recovery_time, [this] { return cluster_.survey_backlog() == 0; },
        "after healing, a link still holds bulk data");
  }

  void check_recovery() {
    run_until(faults_.settled_at());
    await_quiet();
    for (const planned_request& each : plan_.later_requests) {
      submit(each);
      await(request_timeout, [this] { return live_ == 0; }, "a new request never ended");
      // A link that loses frames may be too slow for a deadline, healed or not.
      const bool may_be_late = plan_.loss_odds > 0 && plan_.cluster.admission.max_latency;
      require(requests_.back().served || may_be_late, "failed after healing", &requests_.back());
    }
    await_quiet();
  }

  const fault_plan& plan_;
  fault_run_result result_;
  job_ledger ledger_;
  std::deque<request> requests_;
  std::size_t live_ = 0;
  bool is_overdrawn_ = false;
  /// Whether a machine has loaded layers since the last review.
  bool has_loaded_ = false;
  /// From then on, clients are dropped because their cluster is.
  bool is_over_ = false;
  /// Its actors write to the members above, even while it starts and ends.
  simulated_cluster cluster_;

  fault_history faults_;
  progress_audit progress_;
  queue_audit queues_;
  std::multimap<duration, std::function<void()>> events_;
  std::vector<planned_cut> lasting_cuts_;
  std::size_t faults_noted_ = 0;
  duration last_fault_end_{};
  duration next_review_{};
  std::uint64_t hang_ups_ = 0;
  std::uint64_t failovers_ = 0;
  /// When a move, or a route from before a cut, was last seen that may yet cause a fail-over.
  duration last_excuse_{};
};

} // namespace

fault_run_counts& fault_run_counts::operator+=(const fault_run_counts& more) {
  faults += more.faults;
  door_faults += more.door_faults;
  requests += more.requests;
  served += more.served;
  served_despite_cut += more.served_despite_cut;
  transfers += more.transfers;
  stages += more.stages;
  full_windows += more.full_windows;
  return *this;
}

fault_run_result run_with_faults(const fault_plan& plan) {
  try {
    log_plan(plan);
    return fault_run(plan).run();
  } catch (const std::exception& error) {
    return {fmt::format("at the start: {}", error.what())};
  }
}

fault_run_result run_with_faults(std::uint64_t seed) {
  return run_with_faults(draw_fault_plan(seed));
}

} // namespace troupe::test
