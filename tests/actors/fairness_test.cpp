// How requests share an instance, and how their waiting is told from their computing.

#include "actors/dispatcher/request_meter.hpp"
#include "actors/instance/kv_transfer.hpp"
#include "actors/instance/share_table.hpp"
#include "tests/actors/team.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

enum class layout : std::uint8_t { whole, stages, phases };

constexpr std::array layouts{layout::whole, layout::stages, layout::phases};
constexpr std::array kinds{page_groups{}, page_groups{.window_pages = 1, .window = 8},
                           page_groups{.state_pages = 2}};
constexpr layer_range all_layers{0, scripted_layers};

struct replies final : reply_sink {
  bool deliver(const choice_delta& delta, const token_usage&) override {
    texts.at(delta.choice) += delta.text;
    return true;
  }
  void finish(const token_usage&) override { ended = true; }
  void fail(const request_failure& why) override { failure = why.message; }

  [[nodiscard]] bool is_right() const { return ended && texts == expected; }
  [[nodiscard]] std::size_t written() const {
    std::size_t sum = 0;
    for (const std::string& text : texts)
      sum += text.size();
    return sum;
  }

  std::vector<std::string> texts;
  std::vector<std::string> expected;
  bool ended = false;
  std::string failure;
};

/// A base, so that the meter outlives the team's dispatcher.
struct metered {
  request_meter meter{"m"};
};

/// Instances whose steps all take 10 ms and whose packets take no time. A
/// sequence as long as the context takes nearly a whole pool.
struct crowd : metered, team {
  explicit crowd(layout shape = {}, page_groups groups = {}, std::uint32_t pages = 128,
                 unsigned seed = 1, std::uint32_t places = 8)
      : team(seed) {
    const auto add_span = [&](layer_range layers, std::uint32_t more_pages) {
      engine_limits limits = small_limits(pages + more_pages);
      limits.layers = layers;
      limits.context = (pages - 8) * limits.page_tokens;
      limits.groups = groups;
      limits.batch_size = places;
      return stage{add_engine(limits), layers};
    };
    if (shape == layout::stages)
      stages = {add_span({0, 1}, 40), add_span({1, 3}, 0), add_span({3, 4}, 20)};
    else
      stages = {add_span(all_layers, 0)};
    const address decode = shape == layout::phases ? add_span(all_layers, 0).instance : address{};
    choose = [this, decode](const lease_request& request) {
      return lease_grant{0, stages, request.keeps_together ? address{} : decode};
    };
    step_time = 10ms;
  }

  /// No two prompts share a page.
  std::shared_ptr<replies> send(std::size_t length, std::uint32_t tokens, std::size_t prompts = 1,
                                std::uint32_t choices = 1) {
    const auto sink = std::make_shared<replies>();
    submit_request submission{++last_id, {.choices = choices}, sink};
    for (std::size_t index = 0; index < prompts; ++index) {
      const std::string text = expected_text(std::to_string(++prompts_made), length);
      submission.request.prompts.push_back({{text.begin(), text.end()}, tokens});
      sink->expected.insert(sink->expected.end(), choices, expected_text(text, tokens));
    }
    sink->texts.resize(sink->expected.size());
    meter.advance(now);
    meter.watch(submission);
    door.generate(std::move(submission), now);
    post_decisions();
    return sink;
  }

  void deliver_all() {
    for (bool any = true; std::exchange(any, false);)
      for (auto& [wire, queue] : wires)
        for (; !queue.empty(); any = true) {
          packet next = std::move(queue.front());
          queue.pop_front();
          deliver(wire.second, std::move(next));
        }
  }

  void take_steps(std::size_t count = 1) {
    for (; count > 0; --count) {
      deliver_all();
      meter.advance(now += step_time);
      for (const auto& [at, each] : members)
        if (each.running)
          finish_step(at);
      deliver_all();
    }
  }

  /// Returns the steps that it took.
  std::size_t finish(const replies& awaited) {
    std::size_t steps = 0;
    for (; !awaited.ended; take_steps())
      ensure(++steps < 100'000 && awaited.failure.empty(), "the request ends");
    return steps;
  }

  [[nodiscard]] std::uint64_t evictions() const {
    std::uint64_t sum = 0;
    for (const auto& [at, each] : members)
      sum += each.policy->load().preemptions;
    return sum;
  }

  route stages;
  std::size_t prompts_made = 0;
};

/// What a short request takes on idle instances.
std::size_t steps_alone(layout shape, page_groups groups) {
  crowd rig(shape, groups);
  return rig.finish(*rig.send(6, 2));
}

/// Each step that a request takes alone may become three: the one that is running when it comes,
/// one for another group's decodes or a first piece of its prompt, and its own.
constexpr std::size_t steps_in_a_crowd = 3;

double seconds_of(const histogram& times) {
  return static_cast<double>(times.sum) / 1e6;
}

} // namespace

TEST_CASE("a short request is served at once, however another has filled the instances") {
  struct large_request {
    const char* name;
    std::size_t length;
    std::uint32_t tokens;
    std::size_t prompts;
    std::uint32_t choices;
    std::uint32_t pages;
  };
  const large_request large = GENERATE(large_request{"thousands wait", 5, 3, 16, 128, 128},
                                       large_request{"all places", 5, 250, 1, 10, 1024},
                                       large_request{"all pages", 110, 100, 6, 1, 128},
                                       large_request{"many prompts", 3, 1, 600, 1, 128},
                                       large_request{"long prompts", 440, 9, 4, 1, 128});
  const layout shape = GENERATE(from_range(layouts));
  const page_groups groups = GENERATE(from_range(kinds));
  CAPTURE(large.name, shape, groups.window, groups.state_pages);
  const std::size_t alone = steps_alone(shape, groups);
  crowd rig(shape, groups, large.pages);
  const auto first = rig.send(large.length, large.tokens, large.prompts, large.choices);
  for (int round = 0; round < 4; ++round) {
    rig.take_steps(10);
    const auto second = rig.send(6, 2);
    CHECK(rig.finish(*second) <= alone + 6);
    CHECK(second->is_right());
  }
  CHECK(!first->ended);
  rig.finish(*first);
  rig.run();
  CHECK((first->is_right() && rig.is_clean()));
}

TEST_CASE("two large requests get half of the places each, and then evict no more") {
  crowd rig(layout::whole, {}, 1024);
  const auto first = rig.send(5, 200, 20);
  rig.take_steps(10);
  const auto second = rig.send(5, 200, 20);
  rig.take_steps(10);
  const std::size_t first_before = first->written();
  const std::size_t second_before = second->written();
  rig.take_steps(100);
  CHECK(first->written() - first_before == 400);
  CHECK(second->written() - second_before == 400);
  CHECK(rig.evictions() == 4);
}

TEST_CASE("requests of one sequence keep their places, and start in the order of their arrival") {
  crowd rig(layout::whole, {}, 1024);
  std::vector<std::shared_ptr<replies>> sent(30);
  for (std::size_t index = 0; index < sent.size(); ++index)
    sent[index] = rig.send(8, 40 - static_cast<std::uint32_t>(index));
  while (!rig.door.idle()) {
    rig.take_steps();
    REQUIRE(std::ranges::is_partitioned(sent, [](auto& each) { return each->written() > 0; }));
  }
  CHECK(rig.evictions() == 0);
}

TEST_CASE("large requests that hold a place each take turns with one that waits for a place") {
  crowd rig(layout::whole, {}, 1024);
  for (int request = 0; request < 8; ++request)
    rig.send(2, 20, 50);
  rig.take_steps(10);
  CHECK(rig.finish(*rig.send(6, 2)) < 30);
}

TEST_CASE("a short request borrows a place, though other requests have one each and more wait") {
  const layout shape = GENERATE(from_range(layouts));
  const page_groups groups = GENERATE(from_range(kinds));
  const std::uint32_t places = GENERATE_COPY(1, shape == layout::whole ? 16 : 4);
  CAPTURE(shape, groups.window, groups.state_pages, places);
  const std::size_t alone = steps_alone(shape, groups);
  crowd rig(shape, groups, 2048, 1, places);
  std::vector<std::shared_ptr<replies>> others(places + 2);
  for (auto& each : others)
    each = rig.send(2, 300);
  for (int round = 0; round < 2; ++round) {
    rig.take_steps(80);
    const auto newcomer = rig.send(6, 2);
    // If the places are as many as a step's tokens, its prompt is read a token at a time.
    CHECK(rig.finish(*newcomer) <= steps_in_a_crowd * alone + (places == 16 ? 6 : 0));
    CHECK(newcomer->is_right());
  }
  CHECK(rig.evictions() == 0);
  rig.run();
  CHECK((std::ranges::all_of(others, &replies::is_right) && rig.is_clean()));
  for (const auto& [at, each] : rig.members)
    CHECK(each.most_entries <= places);
}

TEST_CASE("a lender misses only its borrower's steps, and the queue does not get its place") {
  crowd rig(layout::whole, {}, 1024, 1, 1);
  const auto lender = rig.send(2, 300);
  const auto queued = rig.send(2, 300);
  rig.take_steps(10);
  const auto borrower = rig.send(6, 5);
  rig.take_steps(20);
  CHECK((borrower->is_right() && lender->written() == 25 && queued->written() == 0));
  CHECK(rig.members.begin()->second.computed == (2 + 24) + (6 + 4));
}

TEST_CASE("only a short request borrows, and only from a reply that has far more left") {
  struct pairing {
    std::uint32_t left;
    std::size_t length;
    std::uint32_t tokens;
    std::size_t prompts;
    bool borrows;
  };
  const pairing tried = GENERATE(pairing{128, 6, 16, 1, true}, pairing{127, 6, 1, 1, false},
                                 pairing{512, 512, 64, 1, true}, pairing{511, 6, 64, 1, false},
                                 pairing{900, 513, 1, 1, false}, pairing{900, 6, 65, 1, false},
                                 pairing{900, 6, 32, 2, true}, pairing{900, 6, 1, 65, false});
  CAPTURE(tried.left, tried.length, tried.tokens, tried.prompts);
  crowd rig(layout::whole, {}, 1024, 1, 1);
  const auto running = rig.send(2, tried.left + 10);
  rig.take_steps(9);
  rig.send(tried.length, tried.tokens, tried.prompts);
  rig.take_steps(5);
  CHECK(running->written() == (tried.borrows ? 10 : 14));
}

TEST_CASE("an endless stream of short requests takes few places, and little of any reply's time") {
  const std::uint32_t places = GENERATE(1, 8, 16);
  crowd rig(layout::whole, {}, 4096, 1, places);
  std::vector<std::shared_ptr<replies>> running(places);
  for (auto& each : running)
    each = rig.send(1, 2000);
  rig.take_steps(2);
  std::vector<std::shared_ptr<replies>> stream;
  std::uint32_t most_running = 0;
  for (int step = 0; step < 450; ++step) {
    stream.push_back(rig.send(1, 5));
    rig.take_steps();
    most_running = std::max(most_running, rig.members.begin()->second.policy->load().running);
  }
  CHECK(most_running == places + std::max(places / 8, 1U));
  CHECK(std::ranges::count_if(stream, &replies::is_right) >= 8L * places);
  for (const auto& each : running)
    CHECK(each->written() >= 395);
}

TEST_CASE("a borrower that waits for a later stage does not stop its lender") {
  crowd rig(layout::stages, {}, 1024, 1, 1);
  const auto lender = rig.send(2, 300);
  rig.take_steps(30);
  // This one uses the last two stages' loans up, since its route starts on another instance.
  const stage first = rig.stages.front();
  engine_limits limits = small_limits();
  limits.layers = first.layers;
  rig.stages.front().instance = rig.add_engine(limits);
  const auto earlier = rig.send(6, 30);
  rig.take_steps(10);
  rig.stages.front() = first;
  const auto borrower = rig.send(6, 2);
  rig.take_steps(3);
  const std::size_t before = lender->written();
  rig.take_steps(30);
  CHECK(rig.members.at(first.instance).policy->load().running == 2);
  CHECK((borrower->written() == 0 && lender->written() >= before + 5));
  rig.run();
  CHECK((lender->is_right() && earlier->is_right() && borrower->is_right() && rig.is_clean()));
}

TEST_CASE("a request that fits overtakes one with a shorter prompt whose reply does not") {
  crowd rig;
  const auto running = rig.send(250, 100);
  rig.take_steps(20);
  rig.send(400, 8);
  rig.send(20, 250);
  const auto newcomer = rig.send(24, 70);
  rig.take_steps(10);
  CHECK((newcomer->written() > 0 && !running->ended));
}

TEST_CASE("a prompt that does not fit yet holds nobody up, and ends though they never stop") {
  const layout shape = GENERATE(layout::whole, layout::stages);
  const page_groups groups = GENERATE(from_range(kinds));
  CAPTURE(shape, groups.window, groups.state_pages);
  crowd rig(shape, groups);
  const auto running = rig.send(100, 60);
  rig.take_steps(15);
  const auto huge = rig.send(470, 8);
  rig.take_steps();
  CHECK(rig.finish(*rig.send(6, 2)) <= steps_alone(shape, groups) + 3);
  CHECK((huge->written() == 0 && !running->ended));
  // They overlap, so that the pool is never free by itself.
  std::vector<std::shared_ptr<replies>> stream;
  for (; !huge->ended && stream.size() < 100; rig.take_steps(20))
    stream.push_back(rig.send(30, 100));
  CHECK(huge->is_right());
  rig.run();
  CHECK((std::ranges::all_of(stream, &replies::is_right) && rig.is_clean()));
}

TEST_CASE("a reply that overtook a queue and was evicted does not wait for all of it") {
  crowd rig(GENERATE(layout::whole, layout::stages));
  rig.send(220, 30);
  std::vector<std::shared_ptr<replies>> queue(10);
  for (auto& each : queue)
    each = rig.send(470, 8);
  const auto overtaker = rig.send(6, 200);
  rig.finish(*overtaker);
  CHECK((overtaker->is_right() && rig.evictions() > 0));
  CHECK(!queue[5]->ended);
}

TEST_CASE("a sequence that fills the pool gives way to a short request, but only once") {
  crowd rig(GENERATE(layout::whole, layout::stages));
  const auto huge = rig.send(470, 8);
  rig.take_steps(10);
  rig.finish(*rig.send(44, 2));
  CHECK((huge->written() == 0 && rig.evictions() == 1));
  rig.take_steps(3);
  rig.finish(*rig.send(44, 2));
  CHECK((huge->is_right() && rig.evictions() == 1));
}

TEST_CASE("among any large requests, short ones wait a few steps, and all end with few evictions") {
  for (unsigned seed = 0; seed < 45; ++seed) {
    const layout shape = layouts.at(seed % 3);
    const page_groups groups = kinds.at(seed / 3 % 3);
    CAPTURE(seed);
    crowd rig(shape, groups, 128, seed);
    const auto up_to = [&rig](std::uint32_t most) {
      return 1 + std::uint32_t(rig.random() % most);
    };
    std::vector<std::shared_ptr<replies>> large(up_to(3));
    std::size_t sequences = 0;
    for (auto& each : large) {
      each = rig.send(up_to(50), up_to(50), up_to(6), up_to(6));
      sequences += each->texts.size();
      rig.take_steps(up_to(10));
    }
    const std::size_t alone = steps_alone(shape, groups);
    for (std::size_t rounds = 0; !std::ranges::all_of(large, &replies::ended); ++sequences) {
      REQUIRE(++rounds < 2000);
      REQUIRE(rig.finish(*rig.send(up_to(6), 2)) <= steps_in_a_crowd * alone);
    }
    rig.run();
    REQUIRE((std::ranges::all_of(large, &replies::is_right) && rig.is_clean()));
    REQUIRE(rig.evictions() <= 2 * sequences);
  }
}

TEST_CASE("requests of every size end rightly, whatever the timing and cancellations") {
  for (unsigned seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    crowd rig(layouts.at(seed % 3), kinds.at(seed / 3 % 3), 40, seed);
    const auto up_to = [&rig](std::uint32_t most) {
      return 1 + std::uint32_t(rig.random() % most);
    };
    std::map<request_id, std::shared_ptr<replies>> sent;
    for (int request = 0; request < 20; ++request) {
      const std::uint32_t length = up_to(up_to(2) == 1 ? 6 : 120);
      const auto sink = rig.send(length, up_to(up_to(128 - length)), up_to(2), up_to(up_to(5)));
      sent[rig.last_id] = sink;
      rig.run(up_to(100));
      if (const request_id id = up_to(100); sent.erase(id) > 0) {
        rig.door.cancel(id);
        rig.post_decisions();
      }
    }
    rig.run();
    REQUIRE(std::ranges::all_of(sent, [](const auto& each) { return each.second->is_right(); }));
    REQUIRE(rig.is_clean());
  }
}

TEST_CASE("loans keep every reply right and every step within its places, whatever the timing") {
  for (unsigned seed = 0; seed < 45; ++seed) {
    CAPTURE(seed);
    const std::uint32_t places = 1 + seed % 5;
    crowd rig(layouts.at(seed % 3), kinds.at(seed / 3 % 3), 100, seed, places);
    const auto up_to = [&rig](std::uint32_t most) {
      return 1 + std::uint32_t(rig.random() % most);
    };
    std::map<request_id, std::shared_ptr<replies>> sent;
    for (int request = 0; request < 30; ++request) {
      const std::uint32_t tokens = up_to(4) == 1 ? 150 + up_to(130) : up_to(12);
      const auto sink = rig.send(up_to(up_to(80)), tokens, 1, up_to(up_to(3)));
      sent[rig.last_id] = sink;
      rig.run(up_to(200));
      if (const request_id id = up_to(40); sent.erase(id) > 0) {
        rig.door.cancel(id);
        rig.post_decisions();
      }
    }
    rig.run();
    REQUIRE(std::ranges::all_of(sent, [](const auto& each) { return each.second->is_right(); }));
    REQUIRE(rig.is_clean());
    for (const auto& [at, each] : rig.members)
      REQUIRE(each.most_entries <= places);
  }
}

TEST_CASE("a ring of instances that are full of prompts for each other waits for no timeout") {
  team rig;
  const scheduler_kind kind = GENERATE(scheduler_kind::chunked, scheduler_kind::splitwise);
  std::vector<address> ring(GENERATE(2, 3, 4));
  std::ranges::generate(ring, [&] { return rig.add(all_layers, 32, kind); });
  if (GENERATE(false, true))
    std::ranges::reverse(ring);
  rig.choose = [&](const lease_request& request) {
    std::ranges::rotate(ring, ring.begin() + 1);
    return lease_grant{0, {{ring[0], all_layers}}, request.keeps_together ? address{} : ring[1]};
  };
  rig.holds = [](address, const packet& sent) {
    return std::holds_alternative<instance_traffic>(sent);
  };
  for (std::size_t index = 0; index < ring.size(); ++index)
    rig.ask(std::string(100, static_cast<char>('a' + index)), 5);
  rig.run();
  rig.holds = [](address, const packet&) { return false; };
  rig.run();
  CHECK(rig.is_clean());
  CHECK(std::ranges::count(rig.ends, lease_outcome::success, &lease_end::outcome) ==
        std::ssize(ring));
}

TEST_CASE("requests with one number at two front doors have a share each") {
  job near{1, {{1, 1}, 1}, {.request = 7}};
  job sibling{2, {{1, 1}, 2}, {.request = 7}};
  job far{3, {{2, 1}, 1}, {.request = 7}};
  share_table shares;
  for (job* each : {&near, &sibling, &far})
    shares.set(*each, job_standing::waiting);
  CHECK(shares.first() == &near);
  shares.set(near, job_standing::placed);
  CHECK(shares.first() == &far);
}

TEST_CASE("a request's KV transfer goes ahead of another's second") {
  const engine_limits limits = small_limits();
  constexpr address peer{2, 1};
  kv_sender sender(limits);
  for (std::uint32_t lease = 1; lease <= 5; ++lease) {
    sender.begin({{front_door, lease}, peer, {lease}, 4, lease <= 3 ? 1U : 2U}, {});
    sender.interleave_newest();
    sender.acknowledge(peer, {{front_door, lease}}, {});
  }
  std::vector<std::uint32_t> order;
  for (const page_copy& read : sender.plan_reads(1 << 20))
    order.push_back(read.pages.at(0));
  CHECK(order == std::vector<std::uint32_t>{1, 4, 2, 5, 3});
}

TEST_CASE("large requests leave room for the copies of a small one") {
  crowd rig;
  const auto is_admitted = [&rig](std::size_t grammar_bytes, std::uint32_t choices) {
    const auto sink = std::make_shared<replies>();
    generation_request request{{{{'a'}, 1}}, choices};
    request.sampling.grammar.resize(grammar_bytes);
    rig.door.generate({++rig.last_id, std::move(request), sink}, rig.now);
    return sink->failure.empty();
  };
  int admitted = 0;
  while (is_admitted((1 << 20) - 4, 128))
    ++admitted;
  CHECK(admitted == 7);
  CHECK(is_admitted(1 << 20, 1));
}

TEST_CASE("a request's steps count once as computing, on every stage, and the rest as waiting") {
  const std::uint32_t stages = GENERATE(1, 3);
  crowd rig(stages == 1 ? layout::whole : layout::stages, {}, 1024);
  const service_totals& totals = rig.meter.totals();
  rig.finish(*rig.send(5, 20));
  CHECK(seconds_of(totals.computing) == Approx(0.2 * stages));
  CHECK(totals.waiting.sum == 0);

  // The others hold every place, and are then given up.
  const request_id first = rig.last_id + 1;
  for (int request = 0; request < 8; ++request)
    rig.send(2, 120);
  const auto late = rig.send(2, 10, 2);
  rig.take_steps(100);
  for (request_id id = first; id < first + 8; ++id)
    rig.door.cancel(id);
  rig.post_decisions();
  const service_totals before = totals;
  rig.finish(*late);
  CHECK(seconds_of(totals.computing) - seconds_of(before.computing) ==
        Approx(0.1 * stages).margin(stages == 1 ? 0.001 : 0.26));
  CHECK(seconds_of(totals.waiting) - seconds_of(before.waiting) ==
        Approx(1).margin(stages == 1 ? 0.011 : 0.26));
}

TEST_CASE("the time without an instance counts as waiting, and the replay as computing") {
  crowd rig;
  const auto reply = rig.send(5, 20);
  rig.take_steps(5);
  const address lost = rig.stages.front().instance;
  rig.stages.front().instance = rig.add_engine(small_limits());
  rig.members.erase(lost);
  rig.door.lose_instances(lost, false, rig.now);
  rig.now += 2s;
  rig.post_decisions();
  rig.finish(*reply);
  CHECK(seconds_of(rig.meter.totals().computing) == Approx(0.2));
  CHECK(seconds_of(rig.meter.totals().waiting) == Approx(2));
}
