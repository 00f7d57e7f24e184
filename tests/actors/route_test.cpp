#include "actors/balancer/balance_policy.hpp"
#include "messages/layer_coverage.hpp"
#include "messages/prefixes.hpp"
#include "tests/support/catch.hpp"

#include <numeric>
#include <set>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr std::uint32_t model_layers = 12;
using nodes = std::vector<std::uint64_t>;

/// Instances are named by their node: 0, 1 and so on.
struct spans {
  explicit spans(const std::vector<layer_range>& held, admission_settings settings = {},
                 const layer_table& table = {})
      : policy({"m", "f", {0, model_layers}, table}, settings, 100, 1) {
    for (const layer_range layers : held) {
      records.push_back({.id = {"m", {0}},
                         .instance = {records.size(), 1},
                         .node_name = std::to_string(records.size()),
                         .fingerprint = "f",
                         .layers = layers,
                         .context = 100'000,
                         .batch_size = 1000,
                         .details = generator_details{.model_layers = model_layers,
                                                      .kv_total_tokens = 1 << 20,
                                                      .takes_stages = true}});
      set_speed(records.size() - 1, 1);
    }
    announce();
  }

  void set_speed(std::size_t node, float speed) {
    instance_record& record = records[node];
    const auto layers = static_cast<float>(record.layers.end - record.layers.begin);
    record.load.step_seconds = layers * 1e-3F / speed;
    record.load.token_seconds = layers * 1e-4F / speed;
  }

  void announce() {
    for (instance_record& record : records)
      ++record.version;
    link_table::reports reports;
    for (std::uint64_t from = 0; from < records.size(); ++from) {
      link_report report;
      for (std::uint64_t to = 0; to < records.size(); ++to)
        if (const auto known = links.find({from, to}); !cuts.contains({from, to}) && from != to)
          report.links.push_back(known != links.end() ? known->second : link_quality{to});
      reports[from] = std::make_shared<link_report>(report);
    }
    policy.refresh(records, link_table(reports));
  }

  void measure(std::uint64_t from, std::uint64_t to, duration round_trip, double megabits = 0) {
    links[{from, to}] = {to, static_cast<std::uint64_t>(round_trip.count()),
                         static_cast<std::uint64_t>(megabits * 125e3)};
  }

  /// Without stages if it was not granted.
  lease_grant lease(lease_request request = {0, 10, 100, 110}) {
    request.lease = ++last;
    policy.apply({.requests = {request}}, now);
    const auto grants = policy.grant(now);
    if (grants.empty())
      end(last);
    return grants.empty() ? lease_grant{} : grants.at(0);
  }

  nodes route_for(const lease_request& request = {0, 10, 100, 110}) {
    nodes passed;
    for (const stage& part : lease(request).stages)
      passed.push_back(part.instance.node);
    return passed;
  }

  void end(lease_id id) { policy.apply({{{id, lease_outcome::success, 110}}}, now); }
  void fail(lease_id id, std::uint64_t culprit) {
    policy.apply({{{id, lease_outcome::failure, 0, "why", {culprit, 1}}}}, now);
  }

  balance_policy policy;
  std::vector<instance_record> records;
  std::map<std::pair<std::uint64_t, std::uint64_t>, link_quality> links;
  std::set<std::pair<std::uint64_t, std::uint64_t>> cuts;
  instant now{};
  lease_id last = 0;
};

struct pools : spans {
  explicit pools(const std::vector<instance_role>& roles)
      : spans(std::vector(roles.size(), layer_range{0, model_layers}),
              {.prefill_queue_tokens = 1000}) {
    for (std::size_t node = 0; node < roles.size(); ++node) {
      records[node].generator().role = roles[node];
      records[node].generator().kv_total_tokens = 10'000;
    }
    announce();
  }

  /// The prefill instance, then any other that decodes.
  nodes sides(std::uint32_t prompt, std::uint32_t reply, bool replay = false) {
    const lease_grant granted = lease({.prompt_tokens = prompt,
                                       .reply_tokens = expected_reply(reply),
                                       .reply_limit = reply,
                                       .keeps_together = replay});
    nodes used{granted.stages.at(0).instance.node};
    if (granted.decode_instance.is_set())
      used.push_back(granted.decode_instance.node);
    return used;
  }
};

constexpr instance_role prefill = instance_role::prefill;
constexpr instance_role decode = instance_role::decode;

/// Infinite for a route that breaks a rule.
double price_of(const std::vector<priced_stage>& stages, const std::vector<span_offer>& offers,
                const layer_table& table, const hop_table& hops, double laps) {
  double seconds = 0;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const span_offer& own = offers[stages[i].instance];
    const span_offer& next = offers[stages[(i + 1) % stages.size()].instance];
    const layer_range layers = stages[i].layers;
    if (!own.layers.contains(layers) || layers.begin != (i == 0 ? 0 : stages[i - 1].layers.end) ||
        !table.is_cut(layers.begin) || (stages.size() > 1 && !own.takes_stages) ||
        (i + 1 < stages.size() &&
         std::pair(own.held.end, own.held.begin) >= std::pair(next.held.end, next.held.begin)))
      return HUGE_VAL;
    seconds +=
        own.fixed_seconds + table.work(layers) * own.work_seconds +
        laps * hops.seconds(own.instance, next.instance) +
        (i + 1 < stages.size() ? own.rows * hops.row_seconds(own.instance, next.instance) : 0);
  }
  return seconds;
}

double brute_force(std::vector<priced_stage>& stages, std::uint32_t layers,
                   const std::vector<span_offer>& offers, const layer_table& table,
                   const hop_table& hops, double laps) {
  const std::uint32_t begin = stages.empty() ? 0 : stages.back().layers.end;
  if (begin == layers)
    return price_of(stages, offers, table, hops, laps);
  double best = HUGE_VAL;
  for (const span_offer& offer : offers)
    for (std::uint32_t end = begin + 1;
         offer.layers.contains({begin, end}) &&
         std::ranges::count(stages, offer.instance, &priced_stage::instance) == 0;
         ++end) {
      stages.push_back({offer.instance, {begin, end}});
      best = std::min(best, brute_force(stages, layers, offers, table, hops, laps));
      stages.pop_back();
    }
  return best;
}

} // namespace

TEST_CASE("routes agree with a brute-force search on small random clusters") {
  constexpr std::uint32_t layers = 7;
  int longer_than_two = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&random](std::uint32_t limit) {
      return static_cast<std::uint32_t>(random() % limit);
    };
    const std::size_t count = 2 + below(5);
    std::vector<std::uint32_t> position(count); // Nodes on a line: no detour is a short cut.
    std::ranges::generate(position, [&] { return below(4000); });
    std::vector<instance_record> records(count);
    std::vector<const instance_record*> pointers;
    std::vector<span_offer> offers;
    link_table::reports reports;
    for (std::size_t node = 0; node < count; ++node) {
      records[node].instance = {node, 1};
      records[node].generator().row_bytes = 1000;
      link_report report;
      for (std::size_t other = 0; other < count; ++other)
        report.links.push_back({other,
                                1 + 1000U * (std::max(position[node], position[other]) -
                                             std::min(position[node], position[other])),
                                1'000'000});
      reports[node] = std::make_shared<link_report>(report);
      pointers.push_back(&records[node]);
      const std::uint32_t begin = below(3) == 0 ? 0 : below(layers);
      const layer_range held{begin, std::min(layers, begin + 1 + below(layers))};
      offers.push_back({node, held, held, below(4) == 0 ? below(100) / 10.0 : 0,
                        0.1 + below(100) / 20.0, below(10) != 0, 1000});
    }
    layer_table table;
    for (std::uint32_t layer = 0; seed % 2 == 1 && layer < layers; ++layer)
      table.layers.push_back({.work = static_cast<float>(1 + below(4)), .can_begin = below(4) > 0});
    const hop_table hops(pointers, link_table(reports));
    const double laps = 1 + below(1000);
    std::vector<priced_stage> none;
    const double expected = brute_force(none, layers, offers, table, hops, laps);
    const priced_route found = cheapest_route(offers, layers, table, hops, laps);
    REQUIRE(found.stages.empty() == std::isinf(expected));
    if (found.stages.empty())
      continue;
    REQUIRE(found.stages.back().layers.end == layers);
    REQUIRE(found.seconds == Approx(expected));
    REQUIRE(price_of(found.stages, offers, table, hops, laps) == Approx(expected));
    longer_than_two += found.stages.size() > 2 ? 1 : 0;
  }
  CHECK(longer_than_two > 20);
}

TEST_CASE("a faster span takes all of an overlap, and equal spans share it evenly every time") {
  spans cluster({{0, 9}, {2, 12}});
  for (int request = 0; request < 10; ++request)
    CHECK(cluster.lease().stages.at(0).layers == layer_range{0, 6});
  cluster.set_speed(1, 3);
  cluster.announce();
  CHECK(cluster.lease().stages.at(1).layers == layer_range{2, 12});
}

TEST_CASE("equal spans share the work, not the layers, and only at a cut") {
  layer_table table{std::vector<layer_facts>(model_layers)};
  table.layers.back().work = 5;
  const auto cut_of = [&table] {
    spans cluster({{0, 11}, {1, 12}}, {}, table);
    cluster.set_speed(1, 11.0F / 15);
    cluster.announce();
    return cluster.lease().stages.at(0).layers.end;
  };
  CHECK(cut_of() == 8);
  for (const std::size_t layer : {6, 7, 8})
    table.layers[layer].can_begin = false;
  CHECK(cut_of() == 9);
  table.layers[9].can_begin = table.layers[10].can_begin = table.layers[11].can_begin = false;
  CHECK(cut_of() == 5);
}

TEST_CASE("a span has room for a sequence by its windows and its state, not by its tokens") {
  const auto is_taken = [](page_groups groups, std::uint64_t free_tokens) {
    spans cluster({{0, 6}, {6, 12}, {6, 12}});
    cluster.set_speed(1, 2);
    instance_record& fast = cluster.records[1];
    fast.generator().groups = groups;
    fast.generator().page_tokens = 16;
    fast.load.kv_used_tokens = fast.generator().kv_total_tokens - free_tokens;
    cluster.announce();
    return cluster.route_for({0, 900, 100, 1000}) == nodes{0, 1};
  };
  CHECK(is_taken({}, 1000));
  CHECK(!is_taken({.state_pages = 100}, 2500));
  CHECK(is_taken({.state_pages = 100}, 2600));
  CHECK(!is_taken({.window_pages = 5, .window = 128}, 1700));
  CHECK(is_taken({.window_pages = 5, .window = 128}, 1720));
  CHECK(is_taken({.full_pages = 0, .window_pages = 1, .window = 128}, 150));
}

TEST_CASE("a decode instance is booked for the state of each sequence") {
  pools cluster({prefill, decode});
  for (instance_record& record : cluster.records) {
    record.generator().groups.state_pages = 250;
    record.generator().page_tokens = 16;
  }
  cluster.announce();
  CHECK(cluster.sides(10, 10) == nodes{0, 1});
  CHECK(cluster.sides(10, 10) == nodes{0, 1});
  CHECK(cluster.sides(10, 10) == nodes{0});
}

TEST_CASE("a route avoids a distant span, whichever end measured the way") {
  spans cluster({{0, 6}, {6, 12}, {6, 12}});
  cluster.set_speed(1, 2);
  cluster.measure(0, 2, 200us);
  cluster.measure(1, 0, 40ms);
  cluster.announce();
  CHECK(cluster.route_for() == nodes{0, 2});
}

TEST_CASE("faster spans behind a slow link get short prompts, and long ones only if it is fast") {
  const auto route_for = [](std::uint32_t prompt, double megabits) {
    spans cluster({{0, 12}, {0, 6}, {6, 12}});
    for (const std::size_t node : {0, 1, 2}) {
      cluster.set_speed(node, node == 0 ? 1 : 2);
      cluster.records[node].generator().row_bytes = 16384;
    }
    cluster.measure(1, 2, 200us, megabits);
    cluster.announce();
    return cluster.route_for({0, prompt, 16, prompt + 16});
  };
  CHECK(route_for(10, 100) == nodes{1, 2});
  CHECK(route_for(4000, 100) == nodes{0});
  CHECK(route_for(4000, 10'000) == nodes{1, 2});
}

TEST_CASE("faster spans behind a slow link do not make a burst of long prompts end later") {
  const double megabits = GENERATE(10, 30, 100, 300);
  CAPTURE(megabits);
  constexpr std::uint32_t prompt = 4000;
  constexpr int burst = 12;
  spans cluster({{0, 12}, {0, 6}, {6, 12}});
  for (const std::size_t node : {0, 1, 2}) {
    cluster.set_speed(node, node == 0 ? 3 : 10);
    cluster.records[node].generator().row_bytes = 16384;
  }
  cluster.measure(1, 2, 200us, megabits);
  cluster.announce();
  int split = 0;
  for (int sent = 0; sent < burst; ++sent)
    split += cluster.route_for({0, prompt, 16, prompt + 16}).size() > 1 ? 1 : 0;
  const double whole_alone = burst * double{cluster.records[0].load.token_seconds} * prompt;
  CHECK(split * 16384.0 * prompt / (megabits * 125e3) < whole_alone);
  CHECK((split > 0 || megabits < 100));
}

TEST_CASE("no route crosses a cut, not even with the token on its way back") {
  const auto cut = GENERATE(std::pair(0, 1), std::pair(1, 0), std::pair(2, 0));
  spans cluster({{0, 4}, {4, 8}, {8, 12}, {0, 4}});
  cluster.set_speed(0, 5);
  cluster.cuts.emplace(cut.first, cut.second);
  cluster.announce();
  CHECK(cluster.route_for() == nodes{3, 1, 2});
  CHECK(cluster.policy.capacity(cluster.now).shortage.empty());
}

TEST_CASE("when two stages lose touch, their link is banned and both go on serving") {
  spans cluster({{0, 6}, {0, 6}, {6, 12}});
  cluster.set_speed(0, 5);
  cluster.announce();
  for (const duration ban : {1s, 2s}) {
    REQUIRE(cluster.route_for() == nodes{0, 2});
    cluster.policy.apply({{{cluster.last, lease_outcome::failure, 0, "why", {2, 1}, {0, 1}}}},
                         cluster.now);
    CHECK(cluster.policy.bans(cluster.now).empty());
    cluster.now += ban - 1ms;
    cluster.announce();
    CHECK(cluster.route_for() == nodes{1, 2});
    cluster.end(cluster.last);
    cluster.now += 1ms;
    cluster.announce();
  }
}

TEST_CASE("a cut that leaves no route is named, and once it lasts, requests are refused") {
  spans cluster({{0, 6}, {6, 12}});
  cluster.cuts.emplace(0, 1);
  cluster.announce();
  CHECK(cluster.route_for().empty());
  const service_capacity early = cluster.policy.capacity(cluster.now);
  CHECK_THAT(early.shortage, mentions("0 and 1 cannot reach each other"));
  CHECK(!early.is_severed);
  CHECK(cluster.policy.capacity(cluster.now + 10s).is_severed);
  cluster.cuts.clear();
  cluster.announce();
  CHECK(!cluster.policy.capacity(cluster.now + 11s).is_severed);
}

TEST_CASE("pages go only over a link that is there, and faster than computing them again") {
  pools cluster({prefill, decode, decode});
  for (instance_record& record : cluster.records) {
    record.generator().page_tokens = 16;
    record.generator().page_bytes = 16 << 17;
  }
  cluster.measure(0, 1, 1ms, 30);
  cluster.measure(0, 2, 1ms, 10'000);
  cluster.announce();
  CHECK(cluster.sides(500, 100) == nodes{0, 2});
  cluster.end(cluster.last);
  cluster.cuts.emplace(2, 0);
  cluster.announce();
  CHECK(cluster.sides(10, 100) == nodes{0, 1});
  // The link is taken by those pages, so each instance now does both phases.
  const nodes first = cluster.sides(10, 100);
  const nodes second = cluster.sides(500, 100);
  CHECK((first.size() == 1 && second.size() == 1 && first != second));
}

TEST_CASE("under load, routes spread over spans in proportion to their speed") {
  spans cluster({{0, 6}, {0, 6}, {6, 12}, {6, 12}, {6, 12}});
  cluster.set_speed(0, 3);
  cluster.set_speed(4, 2);
  cluster.announce();
  std::vector<double> shares(5);
  for (int request = 0; request < 800; ++request) {
    for (const std::uint64_t node : cluster.route_for())
      shares[node] += 1.0 / 800;
    cluster.policy.apply({.first_tokens = {cluster.last}}, cluster.now);
  }
  const std::vector expected{0.75, 0.25, 0.25, 0.25, 0.5};
  for (std::size_t node = 0; node < 5; ++node)
    CHECK(shares[node] == Approx(expected[node]).margin(0.02));
}

TEST_CASE("a span with too little KV room or context is passed over, though it is faster") {
  spans cluster({{0, 6}, {6, 12}, {6, 12}});
  cluster.set_speed(1, 2);
  SECTION("room") {
    cluster.records[1].load.kv_used_tokens = (1 << 20) - 50;
  }
  SECTION("context") {
    cluster.records[1].context = 100;
  }
  cluster.announce();
  CHECK(cluster.route_for() == nodes{0, 2});
}

TEST_CASE("a follow-up turn takes the route that has its prefix") {
  spans cluster({{0, 6}, {0, 7}, {0, 8}, {4, 12}, {5, 12}, {6, 12}});
  for (token_id conversation = 0; conversation < 20; ++conversation) {
    std::vector<token_id> prompt(200);
    std::iota(prompt.begin(), prompt.end(), conversation);
    const nodes first =
        cluster.route_for({0, 64, 100, 164, prefix_hashes(std::span(prompt).first(64))});
    cluster.end(cluster.last);
    REQUIRE(cluster.route_for({0, 200, 100, 300, prefix_hashes(prompt)}) == first);
    cluster.end(cluster.last);
  }
}

TEST_CASE("a failure bans only its culprit, and the layers that are then missing are named") {
  spans cluster({{0, 4}, {4, 8}, {8, 12}, {3, 9}});
  cluster.set_speed(3, 0.2F);
  cluster.announce();
  CHECK(cluster.route_for() == nodes{0, 1, 2});
  cluster.fail(cluster.last, 1);
  CHECK(cluster.policy.bans(cluster.now) == std::vector<ban>{{{1, 1}, "why"}});
  CHECK(cluster.route_for() == nodes{0, 3, 2});
  CHECK(cluster.policy.capacity(cluster.now) == service_capacity{1});
  cluster.fail(cluster.last, 3);
  CHECK(cluster.route_for().empty());
  CHECK(cluster.policy.capacity(cluster.now).shortage == "No instance serves layers 4:8.");
  cluster.announce();
  CHECK(cluster.route_for().size() == 3); // A probe.
}

TEST_CASE("layers that are only claimed, draining or another model's count as missing") {
  spans cluster({{0, 2}, {2, 4}, {4, 6}, {6, 8}, {8, 10}, {10, 12}});
  cluster.records[0].state = instance_state::joining;
  cluster.records[2].state = instance_state::draining;
  cluster.records[5].fingerprint = "other";
  CHECK(describe_missing(missing_layers(cluster.records, "m", "f")) ==
        "No instance serves layers 0:2, 4:6 and 10:12.");
}

TEST_CASE("a whole instance is a route by itself, and a stage only if it takes stages") {
  spans cluster({{0, 12}, {0, 8}});
  cluster.set_speed(1, 4);
  cluster.announce();
  CHECK(cluster.route_for() == nodes{1, 0});
  cluster.records[0].generator().takes_stages = false;
  cluster.announce();
  CHECK(cluster.route_for() == nodes{0});
}

TEST_CASE("round-robin takes whole instances in turn, and a route when they are gone") {
  spans cluster({{0, 12}, {0, 12}, {0, 6}, {6, 12}}, {.balancer = balancer_kind::round_robin});
  for (const std::uint64_t expected : {0, 1, 0})
    CHECK(cluster.route_for() == nodes{expected});
  cluster.fail(1, 0);
  cluster.fail(2, 1);
  CHECK(cluster.route_for() == nodes{2, 3});
}

TEST_CASE("a replay keeps its precision where it can, on spans as on whole instances") {
  const bool whole = GENERATE(true, false);
  spans cluster(whole ? std::vector<layer_range>{{0, 12}, {0, 12}}
                      : std::vector<layer_range>{{0, 6}, {0, 6}, {6, 12}});
  cluster.records[0].precision = "int8";
  cluster.set_speed(0, 3);
  cluster.announce();
  CHECK(cluster.route_for().at(0) == 0);
  CHECK(cluster.route_for({.reply_tokens = 100, .precision = ""}).at(0) == 1);
  CHECK(cluster.route_for({.reply_tokens = 100, .precision = "gone"}).at(0) == 0);
}

TEST_CASE("with roles, a prompt goes to the least load and its decode to the least booking") {
  pools cluster({prefill, prefill, decode, decode});
  CHECK(cluster.sides(500, 10) == nodes{0, 2});
  CHECK(cluster.sides(100, 2000) == nodes{1, 3});
  CHECK(cluster.sides(100, 10) == nodes{1, 2});
  cluster.policy.apply({.first_tokens = {1}}, cluster.now);
  CHECK(cluster.sides(100, 10) == nodes{0, 2});
  CHECK(cluster.sides(100, 1) == nodes{0});        // There is no decode to move.
  CHECK(cluster.sides(100, 10, true) == nodes{2}); // Nor does a replay move.
}

TEST_CASE("an overloaded prefill pool borrows a decoder, which returns once it is idle") {
  pools cluster({prefill, decode, decode});
  CHECK(cluster.sides(900, 10) == nodes{0, 1});
  CHECK(cluster.sides(900, 10) == nodes{0, 2}); // Nothing was outside the batch.
  cluster.records[0].load.batched = 1;
  cluster.announce();
  CHECK(cluster.sides(900, 10) == nodes{1});
  CHECK(cluster.sides(50, 10) == nodes{1, 2});
  for (lease_id lease = 1; lease <= 4; ++lease)
    cluster.end(lease);
  CHECK(cluster.sides(50, 10) == nodes{0, 2}); // It has gone to the back of its list.
  CHECK(cluster.sides(50, 10) == nodes{0, 1});
}

TEST_CASE("a prefill instance is booked until its transfer ends") {
  pools cluster({prefill, prefill, decode});
  CHECK(cluster.sides(500, 9000) == nodes{0, 2});
  cluster.policy.apply({.first_tokens = {1}}, cluster.now);
  if (GENERATE(true, false)) {
    cluster.policy.apply({.transfers = {1}}, cluster.now);
    CHECK(cluster.sides(500, 500) == nodes{0});
  } else {
    CHECK(cluster.sides(500, 500) == nodes{0, 1});
  }
}

TEST_CASE("when one pool is gone, banned or of another form, the other takes both phases") {
  pools cluster({prefill, decode});
  const std::uint64_t lost = GENERATE(0, 1);
  SECTION("gone") {
    cluster.records.erase(cluster.records.begin() + static_cast<int>(lost));
    cluster.announce();
    CHECK(cluster.sides(100, 100) == nodes{1 - lost});
  }
  SECTION("banned") {
    CHECK(cluster.sides(100, 100) == nodes{0, 1});
    cluster.fail(1, lost);
    CHECK(cluster.sides(100, 100) == nodes{1 - lost});
  }
  SECTION("of another form") {
    (lost == 0 ? cluster.records[1].generator().page_form : cluster.records[1].precision) = "other";
    cluster.announce();
    CHECK(cluster.sides(100, 100) == nodes{0});
  }
}
