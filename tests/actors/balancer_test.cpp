#include "actors/balancer/balance_policy.hpp"
#include "actors/registry/record_table.hpp"
#include "messages/prefixes.hpp"
#include "messages/step_cost.hpp"
#include "tests/support/catch.hpp"

#include <numeric>
#include <set>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr std::uint64_t own_node = 100;

instance_record record_of(std::uint64_t node, float step_seconds = 0.01F) {
  return {.id = {"m", {0}},
          .instance = {node, 1},
          .node_name = std::string(1, static_cast<char>('z' - node)),
          .fingerprint = "f",
          .layers = {0, 4},
          .context = 4096,
          .batch_size = 1,
          .load = {.step_seconds = step_seconds, .token_seconds = step_seconds / 100},
          .version = 1,
          .details = generator_details{.kv_total_tokens = 1 << 20}};
}

/// Instances are named by their node: 0, 1 and so on.
struct pool {
  pool(balancer_kind kind, std::uint64_t instances)
      : policy({"m", "f", {0, 4}}, {.balancer = kind}, own_node, 1) {
    for (std::uint64_t node = 0; node < instances; ++node)
      records.push_back(record_of(node));
    announce();
  }

  void announce() {
    for (instance_record& record : records)
      ++record.version;
    policy.refresh(records);
  }

  std::optional<std::uint64_t> lease(lease_request request = {0, 10, 100, 110}) {
    request.lease = ++last;
    policy.apply({.requests = {request}}, now);
    const auto grants = policy.grant(now);
    if (grants.empty())
      end(last, lease_outcome::cancelled);
    return grants.empty() ? std::nullopt : std::optional(grants.at(0).stages.at(0).instance.node);
  }

  void end(lease_id id, lease_outcome outcome) { policy.apply({{{id, outcome, 110, "why"}}}, now); }

  /// Sends 100-token requests at `rate` to instances that each do one at a time at `speeds` tokens
  /// a second. Returns each one's share.
  std::vector<double> load(const std::vector<double>& speeds, double rate, int requests) {
    std::vector<double> shares(speeds.size());
    free_at.resize(speeds.size());
    for (std::size_t node = 0; node < speeds.size(); ++node)
      records[node].load = record_of(node, static_cast<float>(1 / speeds[node])).load;
    announce();
    for (int request = 0; request < requests; ++request) {
      const instant arrival = now + from_seconds(1 / rate);
      for (; !endings.empty() && endings.begin()->first <= arrival;
           endings.erase(endings.begin())) {
        now = endings.begin()->first;
        end(endings.begin()->second, lease_outcome::success);
      }
      now = arrival;
      const std::uint64_t node = lease().value();
      free_at[node] = std::max(free_at[node], now) + from_seconds(100 / speeds[node]);
      endings.emplace(free_at[node], last);
      shares[node] += 1.0 / requests;
    }
    return shares;
  }

  balance_policy policy;
  std::vector<instance_record> records;
  std::vector<instant> free_at;
  std::multimap<instant, lease_id> endings;
  instant now{};
  lease_id last = 0;
};

lease_request turn_of(std::size_t tokens, token_id first = 0) {
  std::vector<token_id> prompt(tokens);
  std::iota(prompt.begin(), prompt.end(), first);
  return {0, static_cast<std::uint32_t>(tokens), 100, 4096, prefix_hashes(prompt)};
}

} // namespace

TEST_CASE("a slow instance gets about its share, and shares follow a swap of speeds") {
  pool cluster(GENERATE(balancer_kind::earliest_finish, balancer_kind::virtual_time), 3);
  const double rate = 0.7 * 2.1;
  cluster.load({100, 100, 10}, rate, 500);
  CHECK(cluster.load({100, 100, 10}, rate, 1000)[2] < 0.06);
  CHECK(cluster.endings.size() < 10);
  cluster.load({10, 100, 100}, rate, 1500);
  const auto shares = cluster.load({10, 100, 100}, rate, 1000);
  CHECK(shares[0] < 0.06);
  CHECK(shares[2] > 0.4);
  CHECK(cluster.endings.size() < 10);
}

TEST_CASE("earliest-finish uses a slow instance once the fast ones' queues make it the sooner") {
  pool cluster(balancer_kind::earliest_finish, 3);
  CHECK(cluster.load({100, 100, 10}, 100, 420)[2] == Approx(1.0 / 21).margin(0.005));
}

TEST_CASE("a newcomer to virtual-time is neither flooded nor starved") {
  pool cluster(balancer_kind::virtual_time, 2);
  cluster.load({100, 100}, 1, 500);
  cluster.records.push_back(record_of(2));
  CHECK(cluster.load({100, 100, 100}, 1, 30)[2] == Approx(1.0 / 3).margin(0.05));
}

TEST_CASE("round-robin goes by node name") {
  pool cluster(balancer_kind::round_robin, 3);
  for (const std::uint64_t expected : {2, 1, 0, 2})
    CHECK(cluster.lease() == expected);
}

TEST_CASE("least-tokens weighs a prompt by its length until its first token, and a reply as 1") {
  pool cluster(balancer_kind::least_tokens, 2);
  CHECK(cluster.lease({0, 100, 5, 110}) == 1); // A tie goes to the first by name.
  CHECK(cluster.lease({0, 40, 5, 110}) == 0);
  CHECK(cluster.lease({0, 40, 5, 110}) == 0);
  cluster.policy.apply({.first_tokens = {1, 2, 3}}, cluster.now);
  CHECK(cluster.lease({0, 40, 5, 110}) == 1);
}

TEST_CASE("other front doors' announced work counts, and this one's is not counted twice") {
  pool cluster(balancer_kind::earliest_finish, 2);
  cluster.records[0].load.backlogs = {{own_node, 50, 0, 5000}};
  cluster.records[1].load.backlogs = {{7, 2, 0, 200}};
  cluster.announce();
  CHECK(cluster.lease() == 0);
  CHECK(cluster.lease() == 0);
}

TEST_CASE("an instance with no free pages is passed over") {
  pool cluster(balancer_kind::earliest_finish, 2);
  for (instance_record& record : cluster.records) {
    record.batch_size = 64;
    record.load.running = 4;
    record.load.backlogs = {{7, 4, 0, 400}};
  }
  cluster.records[0].load.step_seconds = 0.009F;
  cluster.records[0].load.kv_used_tokens = cluster.records[0].generator().kv_total_tokens;
  cluster.announce();
  CHECK(cluster.lease() == 1);
}

TEST_CASE("a follow-up turn goes where its prefix is cached, unless that instance is too busy") {
  pool cluster(balancer_kind::earliest_finish, 4);
  for (token_id conversation = 0; conversation < 20; ++conversation) {
    const auto first = cluster.lease(turn_of(64, conversation));
    cluster.end(cluster.last, lease_outcome::success);
    REQUIRE(cluster.lease(turn_of(200, conversation)) == first);
    REQUIRE(cluster.lease(turn_of(200, conversation)) != first);
    cluster.end(cluster.last - 1, lease_outcome::success);
    cluster.end(cluster.last, lease_outcome::success);
  }
  // The first turn came through another front door, to an instance that is a little slower.
  cluster.records[2] = record_of(2, 0.012F);
  cluster.records[2].load.recent_prefixes = {turn_of(64, 999).prefixes.back()};
  cluster.announce();
  CHECK(cluster.lease(turn_of(200, 999)) == 2);
}

TEST_CASE("a ban needs both its time and a newer announcement to end, and doubles up to 30 s") {
  pool cluster(balancer_kind::round_robin, 1);
  const auto fail_and_time_the_ban = [&] {
    REQUIRE(cluster.lease());
    cluster.end(cluster.last, lease_outcome::failure);
    REQUIRE(cluster.policy.bans(cluster.now + 1h) == std::vector<ban>{{{0, 1}, "why"}});
    cluster.announce();
    const instant start = cluster.now;
    while (!cluster.policy.bans(cluster.now).empty())
      cluster.now += 1s;
    return cluster.now - start;
  };
  for (const auto expected : {1s, 2s, 4s, 8s, 16s, 30s, 30s})
    CHECK(fail_and_time_the_ban() == expected);
  cluster.lease();
  cluster.end(cluster.last, lease_outcome::success);
  CHECK(fail_and_time_the_ban() == 1s);
}

TEST_CASE("when all are banned, one request at a time probes one that has announced itself") {
  pool cluster(balancer_kind::earliest_finish, 1);
  cluster.lease();
  cluster.end(cluster.last, lease_outcome::failure);
  CHECK(!cluster.lease());
  cluster.announce();
  CHECK(cluster.lease() == 0);
  CHECK(!cluster.lease());
}

TEST_CASE("instances that are too small, draining, failing or of another model get no work") {
  pool cluster(balancer_kind::round_robin, 5);
  cluster.records[0].context = 100;
  cluster.records[1].state = instance_state::draining;
  cluster.records[2].state = instance_state::failing;
  cluster.records[3].fingerprint = "other";
  cluster.announce();
  for (int request = 0; request < 5; ++request)
    CHECK(cluster.lease() == 4);
}

TEST_CASE("a step's cost is learned from steps of any sizes, and after a change of speed") {
  step_cost cost = step_cost::through(50ms, 16, 50ms);
  for (const int slowness : {1, 10}) {
    for (std::size_t step = 0; step < 600; ++step) {
      const std::size_t tokens = step % 4 == 0 ? 128 : 2;
      cost.observe(tokens, slowness * (10ms + tokens * 1ms));
    }
    CHECK(cost.step_seconds == Approx(0.01 * slowness).epsilon(0.05));
    CHECK(cost.token_seconds == Approx(0.001 * slowness).epsilon(0.05));
  }
}

TEST_CASE("an expert model's steps are predicted from the experts that their tokens choose") {
  // A step reads 1 ms of shared weights, and 1 ms for each of 64 experts that some token chooses.
  const duration token_time = GENERATE(50us, 200us, 2000us);
  std::mt19937 random(1);
  std::vector<int> experts(64);
  std::iota(experts.begin(), experts.end(), 0);
  const auto time_of = [&](int tokens, int rounds = 1) -> duration {
    duration total{};
    for (int round = 0; round < rounds; ++round) {
      std::set<int> read;
      for (int token = 0; token < tokens; ++token)
        std::ranges::sample(experts, std::inserter(read, read.end()), 4, random);
      total += 1ms + std::ssize(read) * 1ms + tokens * token_time;
    }
    return total / rounds;
  };
  const layer_table table{{{.work = 5, .expert_work = 4}}, 4.0F / 64};
  // On average, 16 tokens choose 41.21 experts.
  step_cost cost =
      step_cost::through(time_of(1), 16, 42'210us + 16 * token_time, table.experts({0, 1}));
  const auto check_predictions = [&](std::initializer_list<int> sizes) {
    for (const int tokens : sizes) {
      CAPTURE(token_time.count(), tokens);
      CHECK(cost.seconds_for(tokens) == Approx(to_seconds(time_of(tokens, 20))).epsilon(0.1));
    }
  };
  check_predictions({128, 700});
  for (int step = 0; step < 400; ++step) {
    const int tokens = step % 4 == 0 ? 128 : 1;
    cost.observe(tokens, time_of(tokens));
  }
  check_predictions({1, 4, 16, 48, 128, 700});
}

TEST_CASE("a warm-up gives a token a sane cost, however few or many experts it read") {
  CHECK(step_cost::through(10ms, 16, 40ms).token_seconds == Approx(0.002));
  // These are times of Granite 1B-A400M on a CPU.
  CHECK(step_cost::through(7800us, 16, 50ms, {0.7, 0.25}).seconds_for(128) ==
        Approx(0.26).epsilon(0.1));
  // Here nearly every token reads experts of its own, so the two costs cannot be told apart.
  CHECK(step_cost::through(10ms, 16, 310ms, {1, 1e-6}).token_seconds == Approx(0.02));

  const expert_use experts{0.8, 1.0 / 16};
  step_cost cost = step_cost::through(5200us, 16, 30ms, experts);
  for (int step = 0; step < 600; ++step) {
    const int tokens = step % 4 == 0 ? 700 : 1;
    cost.observe(tokens, tokens == 1 ? 5200us : 205ms);
  }
  CHECK(cost.token_seconds == Approx(0.0002).epsilon(0.1));
}

TEST_CASE("records are found by uid and by prefix until they expire, each node's apart") {
  record_table table;
  const instant now{};
  const auto declare = [&](const uid& id, std::uint64_t node, duration lifetime) {
    return table.declare({.id = id, .instance = {node, 1}}, lifetime, now);
  };
  declare({"a.b/c", {3, 7}}, 1, 5s);
  declare({"a.b/c", {3, 7}}, 2, 2s);
  declare({"a.b/c", {4}}, 1, 5s);
  declare({"a", {3}}, 1, 5s);
  CHECK(table.look_up({"a.b/c", {3, 7}}, 0s, now).size() == 2);
  CHECK(table.look_up({"a.b/c", {3, 7}}, 3s, now).size() == 1);
  CHECK(table.look_up({"a.b/c", {3}}, 0s, now).empty());
  CHECK(table.list({"a.b/c", {3}}, now).size() == 2);
  CHECK(table.list({"a.b/c"}, now).size() == 3);
  CHECK(table.list({"a"}, now).size() == 1);
  CHECK(table.list({}, now + 2s).size() == 3);
  CHECK(table.list({}, now + 5s).empty());
  CHECK_THROWS_WITH(declare({"bare", {}}, 1, 5s), mentions("'bare'"));
}

TEST_CASE("a stale declaration or withdrawal never undoes a newer one") {
  using enum record_table::outcome;
  record_table table;
  instance_record older = record_of(1);
  instance_record newer = older;
  newer.version = 2;
  CHECK(table.declare(older, 5s, {}) == changed);
  CHECK(table.declare(newer, 5s, {}) == renewed);
  CHECK(table.declare(older, 1h, {}) == stale);
  table.withdraw(older);
  CHECK(table.list({}, {}).at(0).version == 2);
  table.withdraw(newer);
  CHECK(table.list({}, {}).empty());
}

TEST_CASE("a faster encoder behind a slow link gets a batch only if it then ends sooner") {
  // Node 1 takes 10 ms for a batch, and the front door itself 40 ms.
  const auto remote_batches = [](int batches, double megabits, duration round_trip) {
    std::vector<instance_record> records{record_of(1, 0.005F), record_of(own_node, 0.02F)};
    link_table::reports reports;
    for (instance_record& record : records) {
      record.details = batcher_details{};
      reports[record.instance.node] = std::make_shared<link_report>(link_report{
          {{own_node + 1 - record.instance.node, static_cast<std::uint64_t>(round_trip.count()),
            static_cast<std::uint64_t>(megabits * 125e3)}}});
    }
    balance_policy policy({.name = "m", .fingerprint = "f", .kind = service_kind::encoder}, {},
                          own_node, 1);
    policy.refresh(records, link_table(reports));
    for (int batch = 1; batch <= batches; ++batch)
      policy.apply({.requests = {{.lease = static_cast<lease_id>(batch),
                                  .prompt_tokens = 100,
                                  .batch_bytes = 750'000}}},
                   {});
    return std::ranges::count(policy.grant({}), 1U, [](const lease_grant& grant) {
      return grant.stages.at(0).instance.node;
    });
  };
  CHECK(remote_batches(1, 1000, 200us) == 1);
  CHECK(remote_batches(1, 1000, 40ms) == 0);
  CHECK(remote_batches(4, 30, 200us) == 0);
  CHECK(remote_batches(8, 30, 200us) == 1);
}
