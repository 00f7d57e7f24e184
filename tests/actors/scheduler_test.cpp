#include "actors/device/fair_turns.hpp"
#include "actors/instance/scheduler.hpp"
#include "base/ensure.hpp"
#include "tests/actors/scripted.hpp"
#include "tests/support/catch.hpp"

#include <random>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

constexpr address front_door{1, 1};

struct bench {
  explicit bench(const engine_limits& limits = small_limits(),
                 const scheduling_settings& settings = {})
      : model(limits), scheduler(make_scheduler(limits, settings)), kind(settings.scheduler) {}

  static sequence work_for(const std::vector<token_id>& prompt, std::uint32_t reply) {
    const auto size = static_cast<std::uint32_t>(prompt.size());
    return {prompt, size, size, size + reply, size + reply};
  }

  std::vector<sequence_update> start(lease_id lease, sequence work) const {
    scheduler->apply(
        {.from = front_door, .starts = {{lease, {{{}, model.limits().layers}}, std::move(work)}}});
    return scheduler->take_mail().reports[front_door].updates;
  }

  void start(lease_id lease, const std::vector<token_id>& prompt, std::uint32_t reply) const {
    REQUIRE(start(lease, work_for(prompt, reply)).empty());
  }

  /// `meanwhile` happens while the step is on the device. Returns whether there was a step.
  bool step(const std::function<void()>& meanwhile = [] {}) {
    const troupe::step planned = scheduler->next_step();
    if (planned.entries().empty())
      return false;
    const std::size_t before = computed;
    for (const step_entry& entry : planned.entries())
      computed += entry.tokens.size();
    const bool any_weight = kind == scheduler_kind::orca ||
                            (kind != scheduler_kind::chunked && planned.entries().size() == 1);
    ensure(planned.entries().size() <= model.limits().batch_size &&
               (any_weight || computed - before <= model.limits().batch_tokens),
           "a step is within its limits");
    batches.emplace_back();
    meanwhile();
    scheduler->complete(model.run(planned));
    instance_mail mail = scheduler->take_mail();
    for (const sequence_update& update : mail.reports[front_door].updates) {
      batches.back().push_back(update.lease);
      cached[update.lease] += update.cached_tokens;
      for (const scored_token& made : update.tokens)
        replies[update.lease].push_back(made.token);
    }
    return true;
  }

  void finish() {
    for (int steps = 0; step(); ++steps)
      ensure(steps < 100'000, "the work ends");
  }

  scripted_engine model;
  std::unique_ptr<troupe::scheduler> scheduler;
  scheduler_kind kind;
  /// The leases in each step, in order.
  std::vector<std::vector<lease_id>> batches;
  std::map<lease_id, std::vector<token_id>> replies;
  std::map<lease_id, std::uint32_t> cached;
  std::size_t computed = 0;
};

std::vector<token_id> prompt_of(std::size_t size, token_id first = 1) {
  std::vector<token_id> tokens(size, 7);
  tokens[0] = first;
  return tokens;
}

} // namespace

TEST_CASE("a long prompt stalls no stream, delays no short prompt, and still ends") {
  engine_limits limits = small_limits(4000);
  limits.batch_tokens = 256;
  bench rig(limits);
  rig.start(1, prompt_of(5), 500);
  rig.step();
  rig.start(2, prompt_of(8000, 2), 1);
  std::size_t steps = 0;
  for (lease_id lease = 3; rig.replies[2].empty(); ++lease) {
    rig.start(lease, prompt_of(10, static_cast<token_id>(lease)), 1);
    rig.step();
    REQUIRE(rig.replies[lease].size() == 1);
    REQUIRE(rig.replies[1].size() == ++steps + 1);
  }
  CHECK(steps <= 33);
}

TEST_CASE("a reply for which the engine draws nothing fails alone, and frees its pages") {
  bench rig;
  rig.start(1, prompt_of(5), 9);
  rig.start(2, prompt_of(5, 2), 9);
  step_result result = rig.model.run(rig.scheduler->next_step());
  result.entries.at(0).tokens.clear();
  rig.scheduler->complete(std::move(result));
  const auto updates = rig.scheduler->take_mail().reports[front_door].updates;
  CHECK_THAT(updates.at(0).failure, mentions("cannot go on in its format"));
  CHECK(updates.at(1).failure.empty());
  rig.finish();
  CHECK(rig.replies[1].empty());
  CHECK(rig.replies[2].size() == 8);
  CHECK(rig.scheduler->load().kv_used_tokens == 0);
}

TEST_CASE("a small device takes short steps while replies run, unless prompts crowd in") {
  const auto step_size = [](std::uint32_t batch_tokens, lease_id replies, lease_id prompts) {
    engine_limits limits = small_limits(4000);
    limits.batch_size = std::min(batch_tokens, 64U);
    limits.batch_tokens = batch_tokens;
    bench rig(limits);
    for (lease_id lease = 1; lease <= replies + prompts; ++lease) {
      if (lease == replies + 1)
        rig.step();
      rig.start(lease, prompt_of(lease <= replies ? 2 : 300, static_cast<token_id>(lease)), 9);
    }
    rig.computed = 0;
    rig.step();
    return rig.computed;
  };
  CHECK(step_size(128, 0, 1) == 128);
  CHECK(step_size(128, 1, 1) < 128);
  CHECK(step_size(128, 1, 20) == 128);
  CHECK(step_size(128, 60, 1) > 60);
  CHECK(step_size(20, 2, 1) <= 20);
  CHECK(step_size(4096, 1, 1) > 300);
}

TEST_CASE("a cached prefix is not computed again, but a prompt's last token always is") {
  bench rig;
  rig.start(1, prompt_of(16), 3);
  rig.finish();
  CHECK(rig.scheduler->load().kv_used_tokens == 0);
  rig.computed = 0;
  rig.start(2, prompt_of(16), 3);
  rig.finish();
  CHECK(rig.cached[2] == 12);
  CHECK(rig.computed == 4 + 2);
  CHECK(rig.replies[2] == rig.replies[1]);

  rig.start(3, prompt_of(16, 2), 1); // Its later pages hold the same tokens, after another prefix.
  rig.finish();
  CHECK(rig.cached[3] == 0);
}

TEST_CASE("prompts that arrive together share the prefix that the first computes") {
  bench rig;
  for (lease_id lease = 1; lease <= 4; ++lease)
    rig.start(lease, prompt_of(65), 1);
  rig.finish();
  CHECK(rig.computed == 65 + 3);
}

TEST_CASE("scoring a prompt skips the cache") {
  bench rig;
  rig.start(1, prompt_of(40), 1);
  rig.finish();
  sequence scoring = bench::work_for(prompt_of(40), 0);
  scoring.reported = 1;
  REQUIRE(rig.start(2, scoring).empty());
  rig.finish();
  CHECK(rig.replies[2] == std::vector<token_id>(39, 7));
  CHECK(rig.cached[2] == 0);
}

TEST_CASE("a sequence out of credit holds no pages, and goes on when it gets more") {
  bench rig;
  sequence work = bench::work_for(prompt_of(6), 30);
  work.credit = 16;
  rig.start(1, work);
  rig.finish();
  CHECK(rig.replies[1].size() == 10);
  CHECK(rig.scheduler->load().waiting == 1);
  CHECK(rig.scheduler->load().running + rig.scheduler->load().kv_used_tokens == 0);
  rig.scheduler->apply({.from = front_door, .credits = {{1, 100}}});
  rig.finish();
  CHECK(rig.replies[1] == continuation(prompt_of(6), 30));
}

TEST_CASE("a sequence that can never run is refused alone") {
  bench rig;
  rig.start(1, prompt_of(5), 2);
  for (const token_id bad : {-1, token_id{vocabulary_size}})
    CHECK_THAT(rig.start(2, bench::work_for({bad}, 1)).at(0).failure, mentions("vocabulary"));
  CHECK_THAT(rig.start(3, bench::work_for(prompt_of(1024), 1)).at(0).failure, mentions("context"));
  rig.finish();
  CHECK(rig.replies[1] == continuation(prompt_of(5), 2));
}

TEST_CASE(
    "under evictions, shared prefixes and cancels, every reply is the one it would be alone") {
  using enum scheduler_kind;
  const scheduler_kind kind = GENERATE(chunked, splitwise, orca, fifo);
  std::uint64_t preemptions = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    const auto below = [&random](std::uint32_t bound) { return std::uint32_t(random() % bound); };
    bench rig(small_limits(16), {kind, 1 + below(5)});
    std::map<lease_id, std::vector<token_id>> expected;
    for (lease_id lease = 1; lease <= 30; ++lease) {
      std::vector<token_id> prompt = prompt_of(1 + below(24), static_cast<token_id>(below(40)));
      prompt[random() % prompt.size()] = 9;
      expected[lease] = continuation(prompt, 1 + below(40));
      rig.start(lease, prompt, static_cast<std::uint32_t>(expected[lease].size()));
      for (std::uint32_t steps = below(4); steps > 0; --steps)
        rig.step([&] {
          if (const lease_id cancelled = below(600); expected.erase(cancelled) > 0)
            rig.scheduler->apply({.from = front_door, .cancels = {cancelled}});
        });
    }
    rig.finish();
    for (const auto& [lease, reply] : expected)
      REQUIRE(rig.replies[lease] == reply);
    const instance_load load = rig.scheduler->load();
    REQUIRE(load.running + load.waiting + load.kv_used_tokens == 0);
    preemptions += load.preemptions;
  }
  CHECK((preemptions > 10) == (kind != fifo));
}

TEST_CASE("fifo runs one request at a time, and orca lets others join up to its limit") {
  using batches = std::vector<std::vector<lease_id>>;
  const auto run = [](scheduler_kind kind) {
    engine_limits limits = small_limits();
    limits.batch_size = 2;
    bench rig(limits, {kind});
    rig.start(1, prompt_of(30, 1), 3);
    rig.start(2, prompt_of(30, 2), 2);
    rig.start(3, prompt_of(30, 3), 1);
    rig.finish();
    return rig.batches;
  };
  CHECK(run(scheduler_kind::fifo) == batches{{1}, {1}, {1}, {2}, {2}, {3}});
  CHECK(run(scheduler_kind::orca) == batches{{1, 2}, {1, 2}, {1, 3}});
}

TEST_CASE("splitwise puts prompts first, and preempts decodes without losing their progress") {
  bench rig(small_limits(), {scheduler_kind::splitwise});
  rig.start(1, prompt_of(4, 1), 5);
  rig.start(2, prompt_of(4, 2), 5);
  rig.step();
  rig.step([&] { rig.start(3, prompt_of(15, 3), 1); }); // Leaves room for one decode.
  rig.step([&] { rig.start(4, prompt_of(40, 4), 1); }); // Over the limit, so it runs alone.
  rig.finish();
  CHECK(rig.batches == decltype(rig.batches){{1, 2}, {1, 2}, {1, 3}, {4}, {2, 1}, {2, 1}, {2}});
  CHECK(rig.scheduler->load().preemptions == 2);
  CHECK(rig.computed == 4 + 4 + 15 + 40 + 2 * 4);
}

TEST_CASE("under an endless flow of prompts, no task of splitwise waits without bound") {
  const auto longest_wait = [](std::uint32_t max_preemptions, std::uint32_t pages) {
    bench rig(small_limits(pages), {scheduler_kind::splitwise, max_preemptions});
    rig.start(1, prompt_of(4), 55);
    std::size_t longest = 0;
    std::size_t wait = 0;
    for (lease_id lease = 2; lease < 200 && rig.replies[1].size() < 55; ++lease) {
      rig.step([&] { rig.start(lease, prompt_of(16, static_cast<token_id>(lease)), 2); });
      wait = std::ranges::count(rig.batches.back(), 1) > 0 ? 0 : wait + 1;
      longest = std::max(longest, wait);
    }
    return longest;
  };
  // With 16 pages it can reserve its reply only if the younger ones stop taking memory.
  for (const std::uint32_t pages : {4000, 16}) {
    INFO(pages << " pages");
    CHECK(longest_wait(4, pages) < 30);
  }
  CHECK(longest_wait(1'000'000, 4000) > 190);
}

TEST_CASE("when prompts fill memory and no decode fits, the newest is evicted and replayed") {
  using enum scheduler_kind;
  bench rig(small_limits(8), {GENERATE(orca, splitwise)});
  for (lease_id lease = 1; lease <= 4; ++lease)
    rig.start(lease, prompt_of(4, static_cast<token_id>(lease)), 20);
  rig.finish();
  for (lease_id lease = 1; lease <= 4; ++lease)
    CHECK(rig.replies[lease] == continuation(prompt_of(4, static_cast<token_id>(lease)), 20));
  CHECK(rig.batches.at(1) == std::vector<lease_id>{1});
}

TEST_CASE("a device's time is shared evenly between long and short steps") {
  const std::array<duration, 2> lengths{50ms, 5ms};
  std::array<duration, 2> used{};
  fair_turns turns(2);
  instant now{};
  turns.ask(0);
  turns.ask(1);
  for (int step = 0; step < 500; ++step) {
    const std::size_t engine = turns.next(now).value();
    turns.record(engine, now, now + lengths[engine]);
    now += lengths[engine];
    used[engine] += lengths[engine];
    if (const auto other = turns.next(now)) // It does not wait for the one that is ahead.
      REQUIRE(used[*other] <= used[engine]);
    turns.ask(engine);
  }
  CHECK(std::chrono::abs(used[0] - used[1]) <= 50ms);
}

TEST_CASE("a device waits only a moment for an instance that has gone idle") {
  fair_turns turns(2);
  const instant start{};
  turns.record(0, start, start + 50ms);
  turns.record(1, start + 50ms, start + 51ms);
  turns.ask(0);
  CHECK(!turns.next(start + 51ms));
  CHECK(turns.next(start + 51ms + fair_turns::anticipation) == 0);
}
