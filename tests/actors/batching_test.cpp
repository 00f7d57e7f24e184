#include "actors/device/run_items.hpp"
#include "actors/dispatcher/batch_policy.hpp"
#include "actors/instance/batcher.hpp"
#include "base/errors.hpp"
#include "tests/support/catch.hpp"

#include <deque>
#include <random>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr address front_door{1, 1};

struct answer final : batch_sink {
  explicit answer(const instant& clock) : now(&clock), asked(clock) {}

  void finish(std::vector<item_result> made, bool is_fallback) override {
    results = std::move(made);
    fallback = is_fallback;
    end();
  }
  void fail(const request_failure& why) override {
    failure = why;
    end();
  }
  void end() {
    ++endings;
    took = *now - asked;
  }
  [[nodiscard]] bool served() const { return !results.empty() && !fallback; }

  const instant* now;
  instant asked;
  duration took{};
  int endings = 0;
  std::vector<item_result> results;
  bool fallback = false;
  std::optional<request_failure> failure;
};

/// The policy, before instances that echo their items. Each batch goes to the shortest queue.
struct service {
  struct running {
    batch_start batch;
    instant end;
  };

  explicit service(batch_terms limits = {32, 1 << 20}, std::optional<duration> latency = 100ms,
                   std::uint32_t instances = 1)
      : terms(std::move(limits)) {
    policy.emplace(front_door, admission_settings{.max_latency = latency});
    set_instances(instances);
  }

  void set_instances(std::uint32_t count) {
    queues.resize(count);
    policy->set_capacity({count, terms});
    act();
  }

  std::shared_ptr<answer> ask(std::size_t items = 1, std::uint32_t cost = 1,
                              std::optional<duration> deadline = {}) {
    submit_batch request{
        ++last_id, {}, answers.emplace_back(std::make_shared<answer>(now)), deadline};
    for (std::size_t i = 0; i < items; ++i)
      request.items.push_back({std::to_string(last_id) + "." + std::to_string(i), cost});
    policy->batch(std::move(request), now);
    act();
    return answers.back();
  }

  void act() {
    policy->proceed(now);
    for (const lease_request& request : policy->take_decisions().leases.requests) {
      ungranted.push_back(request.lease);
      expected_bytes.push_back(request.batch_bytes);
    }
    while (!ungranted.empty() && !queues.empty()) {
      const auto shortest = std::ranges::min_element(queues, {}, [](auto& q) { return q.size(); });
      const address instance{2, static_cast<std::uint32_t>(shortest - queues.begin() + 1)};
      policy->start({ungranted.front(), {{instance}}}, now);
      ungranted.pop_front();
      dispatch_decisions decided = policy->take_decisions();
      for (batch_start& batch : decided.mail[instance].batches) {
        sent.push_back(batch.items);
        const instant start = shortest->empty() ? now : shortest->back().end;
        shortest->push_back({std::move(batch), start + time_for(sent.back())});
      }
    }
  }

  void pass(duration time) {
    for (const instant end = now + time;;) {
      instant next = policy->next_deadline().value_or(instant::max());
      for (const auto& queue : queues)
        next = queue.empty() ? next : std::min(next, queue.front().end);
      now = std::max(now, std::min(next, end));
      if (next > end)
        return;
      for (auto& queue : queues)
        if (!queue.empty() && queue.front().end <= now) {
          batch_update update{queue.front().batch.lease};
          for (const batch_item& item : queue.front().batch.items)
            update.results.push_back({item.bytes});
          queue.pop_front();
          policy->receive({.batches = {update}}, now);
        }
      policy->expire(now);
      act();
    }
  }

  /// Poisson arrivals of single items. Returns their answers, once all are in.
  std::vector<std::shared_ptr<answer>> offer(double rate, duration length) {
    answers.clear();
    for (const instant end = now + length; now < end;) {
      ask();
      pass(from_seconds(std::exponential_distribution(rate)(random)));
    }
    pass(5s);
    return answers;
  }

  batch_terms terms;
  std::function<duration(const std::vector<batch_item>&)> time_for = [](const auto& items) {
    return 5ms + 100us * items.size();
  };
  instant now{1h};
  std::optional<batch_policy> policy;
  request_id last_id = 0;
  std::deque<lease_id> ungranted;
  std::vector<std::uint32_t> expected_bytes;
  std::vector<std::deque<running>> queues;
  std::vector<std::vector<batch_item>> sent;
  std::vector<std::shared_ptr<answer>> answers;
  std::mt19937 random{7};
};

constexpr double capacity = 32 / 0.0082;

double count_in_time(const std::vector<std::shared_ptr<answer>>& answers) {
  return static_cast<double>(std::ranges::count_if(
      answers, [](const auto& each) { return each->served() && each->took <= 100ms; }));
}

bool all_served(const std::vector<std::shared_ptr<answer>>& answers) {
  return std::ranges::all_of(answers, &answer::served);
}

cost_fit fit_of(std::initializer_list<std::pair<std::uint64_t, duration>> samples, int repeats) {
  cost_fit fit;
  for (std::size_t i = 0; i < cost_fit::ignored; ++i)
    fit.observe(1, 3s);
  for (int round = 0; round < repeats; ++round)
    for (const auto& [size, time] : samples)
      fit.observe(size, time);
  return fit;
}

bool is_near(double value, double expected) {
  return std::abs(value - expected) <= 0.02 * expected;
}

/// Throws for "bad" and "broken", and gives no output for "mute".
struct picky_engine final : engine {
  [[nodiscard]] engine_limits limits() const override { return {}; }
  step_result run(const step& work) override {
    step_result result;
    for (const batch_item& item : work.items()) {
      if (item.bytes == "bad")
        throw invalid_input("no good");
      if (item.bytes == "broken")
        throw device_error("the device is gone");
      if (item.bytes != "mute")
        result.items.push_back({item.bytes + "!"});
    }
    return result;
  }
};

} // namespace

TEST_CASE("the cost line ignores the first batches, and finds the fixed and the unit cost") {
  CHECK(fit_of({}, 0).line().seconds_for(1000) == 0);
  const cost_fit fit = fit_of({{1, 5100us}, {10, 6ms}, {32, 8200us}}, 3);
  CHECK(is_near(fit.line().step_seconds, 0.005));
  CHECK(is_near(fit.line().token_seconds, 0.0001));
}

TEST_CASE("the cost line keeps its signs, and stays sane when every batch has one size") {
  const cost_fit falling = fit_of({{1, 9ms}, {30, 6ms}}, 5);
  CHECK((falling.line().token_seconds > 0 && is_near(falling.line().seconds_for(30), 0.0075)));
  CHECK(fit_of({{10, 5ms}, {20, 25ms}}, 5).line().step_seconds >= 0);
  CHECK(is_near(fit_of({{1, 5ms}}, 60).line().seconds_for(32), 0.005));

  cost_fit fit = fit_of({{1, 5100us}, {32, 8200us}}, 3);
  for (int batch = 0; batch < 200; ++batch)
    fit.observe(32, 8200us);
  CHECK(is_near(fit.line().seconds_for(1), 0.0051));
}

TEST_CASE("the cost line overlooks one slow batch, and follows a lasting change at once") {
  cost_fit fit = fit_of({{8, 10ms}}, 50);
  fit.observe(8, 3s);
  fit.observe(8, 10ms);
  CHECK(is_near(fit.line().seconds_for(8), 0.010));
  for (const duration time : {200ms, 200ms})
    fit.observe(8, time);
  CHECK(is_near(fit.line().seconds_for(8), 0.200));
  for (const duration time : {10ms, 10ms})
    fit.observe(8, time);
  CHECK(is_near(fit.line().seconds_for(8), 0.010));
}

TEST_CASE("a lone request on an idle service does not wait, even after an overload") {
  service rig;
  rig.offer(3 * capacity, 200ms);
  const auto lone = rig.ask();
  rig.pass(1s);
  CHECK(lone->took == 5100us);
  CHECK(!rig.policy->next_deadline());
}

TEST_CASE("a part of a batch waits for a free instance, and a full one takes the second slot") {
  service rig({4, 1000});
  for (int request = 0; request < 4; ++request)
    rig.ask();
  CHECK(rig.sent.size() == 1);
  for (int request = 0; request < 9; ++request)
    rig.ask();
  REQUIRE(rig.sent.size() == 2);
  CHECK((rig.sent[1].front().bytes == "2.0" && rig.sent[1].back().bytes == "5.0"));
  rig.set_instances(2);
  CHECK(rig.sent.size() == 4);
}

TEST_CASE("a batch is held while company is cheap, and no longer than that can save") {
  service rig;
  rig.offer(3 * capacity, 200ms); // The usual wait is now long.
  rig.ask();
  rig.pass(5ms);
  const std::size_t before = rig.sent.size();
  rig.ask();
  rig.ask();
  rig.pass(2ms);
  CHECK((rig.queues[0].empty() && rig.sent.size() == before));
  rig.ask();
  rig.pass(3500us);
  REQUIRE(rig.sent.size() == before + 1);
  CHECK(rig.sent.back().size() == 3);
}

TEST_CASE("a slow first batch and a later stall shed nothing once their backlog has cleared") {
  service rig;
  duration next = 3s;
  rig.time_for = [&next](const auto&) { return std::exchange(next, 5ms); };
  rig.ask();
  rig.pass(3s);
  CHECK(all_served(rig.offer(20, 2s)));
  next = 3s;
  const auto during = rig.offer(20, 4s);
  for (const auto& each : during)
    if (each != during.front())
      REQUIRE((each->took <= 100ms && (each->served() || each->asked < during[0]->asked + 3s)));
  CHECK(during.front()->served());
  CHECK(all_served(rig.offer(20, 2s)));
}

TEST_CASE("a request that finds the service idle runs, whatever the estimate, and heals it") {
  service rig;
  rig.time_for = [](const auto&) { return 400ms; };
  for (int request = 0; request < 10; ++request) {
    rig.ask();
    rig.pass(1s);
  }
  CHECK(all_served(rig.answers));
  rig.time_for = [](const auto&) { return 5ms; };
  rig.offer(500, 100ms);
  CHECK(all_served(rig.offer(500, 1s)));
}

TEST_CASE("under overload the instances stay busy, answers are in time, and refusals are quick") {
  const std::uint32_t instances = GENERATE(1, 3);
  service rig({32, 1 << 20}, 100ms, instances);
  rig.offer(5 * capacity * instances, 200ms);
  const auto answers = rig.offer(5 * capacity * instances, 500ms);
  CHECK(count_in_time(answers) >= 0.95 * capacity * instances * 0.5);
  std::size_t slow_refusals = 0;
  for (const auto& each : answers) {
    if (each->endings != 1 || each->took > 100ms)
      FAIL("a request ended " << each->endings << " times, after " << to_seconds(each->took));
    slow_refusals += each->failure && each->took > 0s ? 1 : 0;
  }
  CHECK(slow_refusals < answers.size() / 100);
  CHECK(answers.back()->failure.value_or(request_failure{.retry_after = 1s}).retry_after >= 1s);
}

TEST_CASE("under overload, a device whose speed wanders still answers in time") {
  service rig;
  rig.time_for = [batches = 0](const auto& items) mutable {
    return (5ms + 100us * items.size()) * (++batches % 25 < 10 ? 17 : 10) / 10;
  };
  rig.offer(3 * capacity, 300ms);
  const auto answers = rig.offer(3 * capacity, 1s);
  const auto served = static_cast<double>(std::ranges::count_if(answers, &answer::served));
  CHECK(served >= 0.95 * capacity / 1.28);
  CHECK(count_in_time(answers) >= 0.99 * served);
}

TEST_CASE("a request is in time although later ones make its batch long") {
  service rig;
  rig.time_for = [](const auto& items) { return 900us * items.size(); };
  rig.offer(3000, 500ms);
  const auto answers = rig.offer(3000, 1s);
  CHECK(count_in_time(answers) >= 0.95 / 0.0009);
  CHECK(count_in_time(answers) ==
        static_cast<double>(std::ranges::count_if(answers, &answer::served)));
}

TEST_CASE("at nine tenths of capacity nothing is shed") {
  service rig;
  const auto answers = rig.offer(0.9 * capacity, 2s);
  CHECK(count_in_time(answers) == static_cast<double>(answers.size()));
}

TEST_CASE("a large request is split within both limits, keeps its order, and holds nobody up") {
  service rig({16, 2048}, std::nullopt);
  const std::uint32_t cost = GENERATE(10, 300, 1500);
  const auto large = rig.ask(1000, cost);
  const auto medium = rig.ask(40, cost);
  for (int request = 0; request < 50; ++request)
    rig.ask(1, 100);
  rig.pass(1min);
  for (const auto& batch : rig.sent)
    if (const item_count size = item_count::of(batch); size.items > 16 || size.cost > 2048)
      FAIL("a batch has " << size.items << " items of cost " << size.cost);
  REQUIRE(all_served(rig.answers));
  for (std::size_t i = 0; i < 1000; ++i)
    if (large->results.at(i).bytes != "1." + std::to_string(i))
      FAIL("item " << i << " is out of place");
  CHECK(rig.answers.back()->took < large->took / 5);
  CHECK(medium->took < large->took / 5);
  CHECK(std::ranges::is_sorted(rig.answers.begin() + 2, rig.answers.end(), {}, &answer::took));
}

TEST_CASE("one item waits for at most three batches of a request of thousands") {
  service rig({32, 1 << 20}, std::nullopt);
  const auto large = rig.ask(2048);
  for (int request = 0; request < 8; ++request) {
    const auto small = rig.ask();
    rig.pass(50ms);
    CHECK((small->served() && small->took <= 3 * 8200us));
  }
  CHECK(large->endings == 0);
}

TEST_CASE("a queue that large requests have filled with bytes still takes a small one") {
  service rig({32, 1 << 20}, std::nullopt, 0);
  const auto refusal = [&rig](std::size_t items, std::size_t bytes) {
    const auto sink = rig.answers.emplace_back(std::make_shared<answer>(rig.now));
    submit_batch request{++rig.last_id, {}, sink};
    request.items.resize(items, {std::string(bytes, 'a'), 1});
    rig.policy->batch(std::move(request), rig.now);
    return sink->failure;
  };
  CHECK(!refusal(batch_policy::max_queued_bytes / max_item_bytes, max_item_bytes));
  CHECK(!refusal(1, 64 << 10));
  CHECK(refusal(2, (32 << 10) + 1).value().message == "The queue is full: it holds 1.0 GiB.");
}

TEST_CASE("a large request ends although small ones never let up") {
  service rig({32, 1 << 20}, std::nullopt);
  const auto large = rig.ask(320);
  rig.offer(2 * capacity, 300ms);
  CHECK(large->took < 200ms);
}

TEST_CASE("a shed request gets the fallback for each item, or else the cause") {
  batch_terms terms{2, 1000, 1};
  terms.has_fallback = GENERATE(false, true);
  terms.fallback = "spare";
  service rig(terms);
  rig.ask();
  rig.ask();
  const auto third = rig.ask(2);
  if (terms.has_fallback)
    CHECK((third->fallback && third->results.size() == 2 && third->results[1].bytes == "spare"));
  else
    CHECK(third->failure->cause == request_failure::kind::queue_full);
}

TEST_CASE("a batch that is lost is retried elsewhere, while its deadline allows") {
  service rig({32, 1000}, 100ms, 2);
  rig.time_for = [](const auto&) { return 1s; };
  const auto reply = rig.ask(3);
  const duration loss = GENERATE(50ms, 150ms);
  rig.pass(loss);
  rig.time_for = [](const auto&) { return 5ms; };
  rig.queues[0].clear();
  rig.policy->lose_instances({2, 1}, false, rig.now);
  rig.act();
  rig.pass(1s);
  CHECK(reply->endings == 1);
  CHECK(reply->served() == (loss < 100ms));
  CHECK(rig.sent.size() == (loss < 100ms ? 2 : 1));
  CHECK(rig.ask()->endings == 0);
  CHECK(rig.queues[0].size() == 1);
}

TEST_CASE("a batch that keeps ending its instances is given up") {
  service rig({32, 1000}, std::nullopt);
  const auto reply = rig.ask();
  for (std::uint32_t loss = 0; loss <= max_retries; ++loss) {
    CHECK(reply->endings == 0);
    rig.policy->lose_instances({2}, false, rig.now);
    rig.act();
  }
  CHECK_THAT(reply->failure->message, mentions("given up after 4 instances"));
}

TEST_CASE("a caller's deadline ends running work, a cancelled request is not run, and the end of "
          "the service answers everyone") {
  service rig({32, 1000}, std::nullopt);
  rig.time_for = [](const auto&) { return 1s; };
  const auto hurried = rig.ask(1, 1, 20ms);
  const auto cancelled = rig.ask();
  rig.policy->cancel(rig.last_id);
  const auto running = rig.ask();
  rig.pass(1500ms);
  CHECK((hurried->took == 20ms && hurried->failure->cause == request_failure::kind::too_late));
  CHECK(rig.sent.at(1).size() == 1);
  const auto queued = rig.ask();
  rig.policy.reset();
  CHECK((running->failure && queued->failure && cancelled->endings == 0));
}

TEST_CASE("a request that waits gains from a longer limit that is announced meanwhile") {
  batch_policy policy(front_door, {});
  instant now{};
  const auto reply = std::make_shared<answer>(now);
  policy.set_capacity({.terms = {.max_items = 1, .max_cost = 1, .max_latency_ns = 1'000'000'000}});
  policy.batch({1, {{"a"}}, reply}, now);
  policy.set_capacity({.terms = {.max_items = 1, .max_cost = 1, .max_latency_ns = 3'000'000'000}});
  policy.expire(now += 2s);
  CHECK(!reply->failure);
  policy.expire(now += 1s);
  CHECK_THAT(reply->failure.value().message, mentions("--max-latency"));
}

TEST_CASE("with no instance, a request waits for one until its limit") {
  service rig({32, 1000}, 100ms, 0);
  const auto early = rig.ask();
  rig.pass(60ms);
  const auto late = rig.ask();
  rig.pass(60ms);
  rig.set_instances(1);
  rig.pass(1s);
  CHECK((early->took == 100ms && early->failure && late->served()));
}

TEST_CASE("one bad item fails alone, and a fault of the device passes through") {
  picky_engine picky;
  const auto results =
      run_items(picky, {{"a"}, {"b"}, {"bad"}, {"c"}, {"d"}, {"mute"}, {"e"}}).items;
  std::string outputs;
  for (const item_result& result : results)
    outputs += result.failure.empty() ? result.bytes : "-";
  CHECK(outputs == "a!b!-c!d!-e!");
  CHECK((results[2].invalid && results[2].failure == "no good" && !results[5].invalid));
  CHECK_THAT(results[5].failure, mentions("0 outputs for 1 input"));
  CHECK_THROWS_AS(run_items(picky, {{"a"}, {"broken"}}), device_error);
}

TEST_CASE("an instance joins the batches of different front doors, and splits one past its limit") {
  constexpr address other_door{5, 1};
  batcher instance({.batch_size = 3, .batch_tokens = 100});
  instance.apply({.from = front_door, .batches = {{1, {{"a"}}}}});
  instance.apply({.from = other_door, .batches = {{1, {{"b"}, {"c"}}}}});
  instance.apply({.from = front_door, .batches = {{2, {{"d", 60}, {"e", 60}, {"f"}}}}});
  picky_engine picky;
  std::vector<std::size_t> sizes;
  for (step next; !(next = instance.next_step()).empty(); instance.complete(picky.run(next)))
    sizes.push_back(next.items().size());
  CHECK(sizes == std::vector<std::size_t>{3, 1, 2});
  instance_mail mail = instance.take_mail();
  CHECK(mail.reports[other_door].batches.at(0).results.at(1).bytes == "c!");
  CHECK(mail.reports[front_door].batches.at(2).results.at(1).bytes == "f!");
  CHECK((instance.idle() && instance.load().served == 6));
}

TEST_CASE("a batch's lease tells the bytes of its items, and of results like the last") {
  service rig;
  for (const std::size_t items : {2, 5}) {
    rig.ask(items); // Each item, and so each result, has 3 bytes.
    rig.pass(1s);
  }
  CHECK(rig.expected_bytes == std::vector<std::uint32_t>{2 * 3, 5 * (3 + 3)});
}
