#include "tests/cli/simulator/fault_run.hpp"

#include "base/ensure.hpp"
#include "cli/simulator/fault_schedule.hpp"
#include "tests/actors/scripted.hpp"

#include <algorithm>
#include <deque>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using cause = request_failure::kind;

/// Far longer than any fault and the bans that follow it, so a request that times out was lost.
constexpr duration request_timeout = 5min;

class dice {
public:
  explicit dice(std::uint64_t seed) : random_(seed) {}

  std::uint32_t between(std::uint32_t low, std::uint32_t high) {
    return low + static_cast<std::uint32_t>(random_() % (high - low + 1));
  }
  duration between(duration low, duration high) {
    return low + duration(random_() % static_cast<std::uint64_t>((high - low).count() + 1));
  }
  bool one_in(std::uint32_t odds) { return between(1, odds) == 1; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }

private:
  std::mt19937_64 random_;
};

/// A token takes a byte.
scenario_pool draw_pool(dice& roll) {
  using enum scheduler_kind;
  const double step_ms = roll.between(10, 80);
  const std::uint32_t batch_size = roll.between(1, 8);
  return {.count = roll.between(1, 2),
          .scheduling = {roll.pick({chunked, chunked, splitwise, splitwise, orca, fifo}),
                         roll.pick({1U, 4U, 1000U})},
          .device = {.step_time = {{1, 64}, {step_ms, 3 * step_ms}, {step_ms, 2 * step_ms}},
                     .max_batch_size = batch_size,
                     .max_batch_tokens = batch_size + roll.between(8, 48),
                     .page_tokens = roll.pick({1U, 4U, 16U}),
                     .memory_bytes = roll.one_in(2) ? roll.between(48, 160) : 640,
                     .kv_bytes_per_token = 1}};
}

scenario draw_scenario(dice& roll, duration busy_time) {
  using enum balancer_kind;
  using enum fault_kind;
  scenario drawn{"m", {draw_pool(roll)}};
  if (roll.one_in(2))
    drawn.pools.push_back(draw_pool(roll));
  drawn.admission = {roll.pick({earliest_finish, virtual_time, round_robin, least_tokens}),
                     roll.one_in(6) ? 3U : 1000U,
                     roll.one_in(6) ? std::optional<duration>(5s) : std::nullopt, request_timeout};
  drawn.link = {roll.pick<duration>({0ms, 200us, 40ms}),
                roll.one_in(3) ? std::optional(50e3) : std::nullopt};
  while (drawn.faults.empty())
    for (const fault_kind kind : {restart, freeze, slow_down, partition})
      if (roll.one_in(2))
        drawn.faults.push_back({.kind = kind,
                                .every = roll.between(busy_time / 4, busy_time),
                                .length = roll.between(0s, roll.one_in(2) ? 500ms : 7s),
                                .factor = roll.pick({3.0, 100.0})});
  if (drawn.pools.size() > 1 && roll.one_in(3))
    drawn.faults.push_back({.kind = crash, .at = roll.between(0s, busy_time)});
  return drawn;
}

std::uint32_t context_of(const scenario_pool& pool) {
  const std::uint32_t page = pool.device.page_tokens;
  return static_cast<std::uint32_t>(*pool.device.memory_bytes) / page * page;
}

/// Times its steps as a simulated engine does, and checks them against the limits. With pages, its
/// tokens depend on all that it reads back through them.
class audited_engine final : public engine {
public:
  audited_engine(const scenario_pool& pool, const model_card& card, bool has_pages)
      : simulated_(make_simulated_engine(pool.device, card)), limits_(simulated_->limits()),
        slots_(std::size_t{limits_.pages} * limits_.page_tokens) {
    limits_.has_pages = has_pages;
  }

  [[nodiscard]] engine_limits limits() const override { return limits_; }

  step_result run(const step& work) override {
    ensure(work.entries.size() <= limits_.batch_size, "a step is within the batch size");
    step_result result = simulated_->run(work);
    std::size_t counted_pages = 0;
    for (std::size_t index = 0; index < work.entries.size(); ++index) {
      const step_entry& entry = work.entries[index];
      if (!limits_.has_pages)
        counted_pages += (entry.position + entry.tokens.size() - 1) / limits_.page_tokens + 1;
      else if (const std::vector<token_id> seen = write_and_read(entry); entry.samples)
        result.entries[index].tokens.back().token = mixing_script(seen);
    }
    ensure(counted_pages <= limits_.pages, "a step's sequences fit the memory");
    return result;
  }

private:
  /// Like real keys and values, it depends on every token before it.
  struct slot {
    token_id token = 0;
    std::uint64_t context = 0;
  };

  std::vector<token_id> write_and_read(const step_entry& entry) {
    const std::uint32_t size = limits_.page_tokens;
    std::vector<token_id> seen(entry.position + entry.tokens.size());
    std::uint64_t context = 1;
    for (std::uint32_t position = 0; position < seen.size(); ++position) {
      slot& held = slots_.at(entry.pages.at(position / size) * size + position % size);
      if (position >= entry.position)
        held = {entry.tokens[position - entry.position], context};
      ensure(held.context == context, "a page was computed for the tokens before it");
      seen[position] = held.token;
      context = context * 1'000'003 + held.token;
    }
    return seen;
  }

  std::unique_ptr<engine> simulated_;
  engine_limits limits_;
  std::vector<slot> slots_;
};

class fault_run {
public:
  explicit fault_run(std::uint64_t seed)
      : seed_(seed), roll_(seed), busy_time_(roll_.between(2s, 8s)),
        described_(draw_scenario(roll_, busy_time_)), has_pages_(!roll_.one_in(4)) {}

  fault_run_result run() {
    try {
      cluster_.emplace(described_, options());
      break_things();
      check_recovery();
    } catch (const std::exception& error) {
      require(false, error.what());
    }
    if (cluster_)
      result_.faults = std::ranges::count(cluster_->faults(), true, &applied_fault::met_work);
    result_.requests = requests_.size();
    return result_;
  }

private:
  struct request {
    request_id id = 0;
    duration arrival{};
    generation_request asked;
    /// Of an unbroken run, and of each choice so far.
    std::vector<token_id> expected;
    std::vector<std::size_t> received;
    /// Its reader has fallen behind until then.
    duration paused_until{};
    bool ended = false;
    bool served = false;
  };

  struct client final : reply_sink {
    client(fault_run& owner, request& own) : run(owner), sent(own) {}
    bool deliver(const choice_delta& delta, const token_usage&) override {
      return run.receive(sent, delta);
    }
    void finish(const token_usage& total) override { run.finish(sent, total); }
    void fail(const request_failure& failure) override { run.fail(sent, failure); }

    fault_run& run;
    request& sent;
  };

  static const std::shared_ptr<const model_card>& card() {
    static const auto shared = scripted_card();
    return shared;
  }

  cluster_options options() {
    return {.seed = seed_,
            .card = card(),
            .make_engine =
                [this](const scenario_pool& pool) {
                  return std::make_unique<audited_engine>(pool, *card(), has_pages_);
                },
            .is_idle = [this] { return live_ == 0; },
            .on_record =
                [this](const instance_record& record) {
                  require(record.load.kv_used_tokens <= record.kv_total_tokens,
                          "memory is overdrawn");
                },
            .full_mesh = roll_.one_in(4)};
  }

  void require(bool holds, std::string_view otherwise, const request* about = nullptr) {
    if (!holds && result_.violation.empty())
      result_.violation =
          fmt::format("at {}: {}{}", cluster_ ? format_duration(now()) : "start",
                      about ? fmt::format("request {} ", about->id) : "", otherwise);
  }

  [[nodiscard]] duration now() const { return cluster_->now(); }

  void record(const request& sent, std::uint64_t event) {
    for (const std::uint64_t part : {sent.id, event, static_cast<std::uint64_t>(now().count())})
      result_.digest = (result_.digest ^ part) * 0x100000001B3;
  }

  [[nodiscard]] std::vector<token_id> unbroken_reply(const prompt& asked) const {
    if (has_pages_)
      return continuation(asked.tokens, asked.max_tokens);
    const auto alone = make_simulated_engine(described_.pools.front().device, *card());
    step_entry entry{.layers = alone->limits().layers,
                     .position = static_cast<std::uint32_t>(asked.tokens.size() - 1),
                     .tokens = {asked.tokens.back()},
                     .samples = true,
                     .sampling = std::make_shared<sampling_options>(greedy())};
    std::vector<token_id> reply;
    for (; reply.size() < asked.max_tokens; ++entry.position)
      reply.push_back(entry.tokens[0] = alone->run({{entry}}).entries[0].tokens[0].token);
    return reply;
  }

  static sampling_options greedy() { return {.temperature = 0}; }

  /// Prompts share prefixes, and a few replies outlast their credit.
  request& draw_request(std::uint32_t context) {
    prompt asked{std::vector<token_id>(roll_.between(1, 40), roll_.pick({'a', 'b'}))};
    asked.tokens[roll_.between(0, static_cast<std::uint32_t>(asked.tokens.size()) - 1)] = 'c';
    const auto room = static_cast<std::uint32_t>(context - asked.tokens.size());
    asked.max_tokens = std::min(roll_.one_in(20) ? 300 : roll_.between(1, 50), room);
    const std::uint32_t choices = roll_.one_in(8) ? 2 : 1;
    return requests_.emplace_back(request{.id = requests_.size(),
                                          .asked = {{asked}, choices, greedy()},
                                          .expected = unbroken_reply(asked),
                                          .received = std::vector<std::size_t>(choices)});
  }

  void submit(request& sent) {
    ++live_;
    sent.arrival = now();
    cluster_->send(submit_request{sent.id, sent.asked, std::make_shared<client>(*this, sent)});
  }

  bool receive(request& sent, const choice_delta& delta) {
    require(!sent.ended, "got a token after its end", &sent);
    for (const scored_token& next : delta.tokens) {
      const std::size_t position = sent.received.at(delta.choice)++;
      require(position < sent.expected.size() && next.token == sent.expected[position],
              "got a wrong, repeated or skipped token", &sent);
      record(sent, next.token);
    }
    return now() >= sent.paused_until;
  }

  void end(request& sent) {
    require(!sent.ended, "ended twice", &sent);
    live_ -= std::exchange(sent.ended, true) ? 0 : 1;
    record(sent, 0);
  }

  void finish(request& sent, const token_usage& usage) {
    end(sent);
    require(std::ranges::count(sent.received, sent.expected.size()) == sent.asked.choices &&
                usage.completion == sent.expected.size() * sent.asked.choices,
            "finished with tokens missing", &sent);
    sent.served = true;
    ++result_.served;
  }

  void fail(request& sent, const request_failure& failure) {
    end(sent);
    require(is_excused(sent, failure), "failed: " + failure.message, &sent);
  }

  [[nodiscard]] bool is_excused(const request& sent, const request_failure& failure) const {
    const admission_settings& limits = described_.admission;
    if (failure.cause == cause::queue_full)
      return live_ >= limits.max_queue;
    if (failure.cause != cause::too_late)
      return failure.message.starts_with("The request was given up") && !cluster_->faults().empty();
    const prompt& asked = sent.asked.prompts.front();
    return (sent.received.front() == 0 && now() - sent.arrival == limits.max_latency) ||
           asked.tokens.size() + asked.max_tokens > longest_living_context();
  }

  [[nodiscard]] std::uint32_t longest_living_context() const {
    const std::vector<simulated_instance> instances = cluster_->instances();
    std::uint32_t longest = 0;
    for (const std::uint32_t node : cluster_->living_nodes())
      longest = std::max(longest, context_of(described_.pools[instances[node].pool]));
    return longest;
  }

  /// Some readers are slow at first, and some go away.
  std::multimap<duration, std::function<void()>> draw_load() {
    std::multimap<duration, std::function<void()>> events;
    const std::uint32_t context = longest_living_context();
    for (std::uint32_t left = roll_.between(5, 30); left > 0; --left) {
      request& next = draw_request(context);
      const duration arrival = roll_.between(0s, busy_time_);
      events.emplace(arrival, [this, &next] { submit(next); });
      if (roll_.one_in(8)) {
        next.paused_until = arrival + roll_.between(0s, 8s);
        events.emplace(next.paused_until,
                       [this, &next] { cluster_->send(resume_request{next.id}); });
      } else if (roll_.one_in(10)) {
        events.emplace(arrival + roll_.between(0s, 2s), [this, &next] {
          cluster_->send(cancel_request{next.id});
          if (!next.ended)
            end(next);
        });
      }
    }
    return events;
  }

  void break_things() {
    fault_schedule faults(described_, seed_);
    auto events = draw_load();
    events.emplace(busy_time_, [] {});
    for (const auto& [time, event] : events) {
      while (faults.next_time() <= std::min(time, busy_time_))
        faults.inflict_next(*cluster_);
      cluster_->run_until(time);
      event();
    }
    for (const applied_fault& each : cluster_->faults())
      cluster_->run_until(each.at + each.length);
  }

  template <class Condition>
  void await(duration patience, Condition holds, const char* otherwise) {
    for (const duration limit = now() + patience; !holds(); cluster_->run_until(now() + 500ms))
      if (now() >= limit)
        throw std::runtime_error(otherwise);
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
          const std::vector<instance_record> known = cluster_->survey_instances();
          return known.size() == cluster_->living_nodes().size() &&
                 std::ranges::all_of(known, is_free);
        },
        "after healing, an instance is missing or still holds work or pages");
  }

  void check_recovery() {
    // Long enough for the nodes to notice a silence, so that the last fault is really over.
    cluster_->run_until(now() + 5s);
    await_quiet();
    const std::size_t first_new = requests_.size();
    for (int count = 0; count < 2; ++count) {
      submit(draw_request(48));
      await(request_timeout, [this] { return live_ == 0; }, "a new request never ended");
    }
    for (std::size_t id = first_new; id < requests_.size(); ++id)
      require(requests_[id].served, "failed after healing", &requests_[id]);
    await_quiet();
  }

  std::uint64_t seed_;
  dice roll_;
  /// Requests arrive and faults begin for this long.
  duration busy_time_;
  scenario described_;
  bool has_pages_;
  fault_run_result result_;
  std::deque<request> requests_;
  std::size_t live_ = 0;
  std::optional<simulated_cluster> cluster_;
};

} // namespace

fault_run_result run_with_faults(std::uint64_t seed) {
  return fault_run(seed).run();
}

} // namespace troupe::test
