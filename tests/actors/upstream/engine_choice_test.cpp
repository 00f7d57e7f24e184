#include "actors/balancer/balance_policy.hpp"
#include "tests/support/catch.hpp"

#include <numeric>

using namespace troupe;

namespace {

/// A balancer of three idle engines, which are named by their nodes.
struct engines {
  engines() {
    for (std::uint64_t node = 1; node <= 3; ++node)
      records.push_back({.id = {"m", {0}},
                         .instance = {node, 1},
                         .fingerprint = "f",
                         .version = 1,
                         .details = upstream_details{{engine_kind::vllm, node < 3 ? "a" : "b"}}});
    policy.refresh(records);
  }

  /// Returns the engine that is granted, or 0.
  std::uint64_t lease(lease_request request) {
    request.lease = ++last;
    policy.apply({.requests = {request}}, {});
    const std::vector<lease_grant> grants = policy.grant({});
    return grants.empty() ? 0 : grants.at(0).stages.at(0).instance.node;
  }

  balance_policy policy{
      {.name = "m", .fingerprint = "f", .kind = service_kind::upstream}, {}, 9, 1};
  std::vector<instance_record> records;
  lease_id last = 0;
};

lease_request turn_of(std::uint32_t blocks) {
  lease_request turn{.prompt_tokens = 16 * blocks, .reply_tokens = 256};
  turn.prefixes.resize(blocks);
  std::iota(turn.prefixes.begin(), turn.prefixes.end(), 100);
  return turn;
}

} // namespace

TEST_CASE("a conversation follows another front door's to its engine, until that is crowded") {
  engines pool;
  const auto home = GENERATE(as<std::uint64_t>{}, 1, 2, 3);
  pool.records.at(home - 1).load.recent_prefixes = {turn_of(500).prefixes.back()};
  pool.policy.refresh(pool.records);
  CHECK(pool.lease(turn_of(510)) == home);
  CHECK(pool.lease(turn_of(520)) == home);
  CHECK(pool.lease(turn_of(530)) != home);
}

TEST_CASE("a successor has the same identity, and is none of the engines that were left") {
  engines pool;
  lease_request request{
      .avoid = {{1, 1}}, .engine = engine_identity{engine_kind::vllm, "a"}, .must_avoid = true};
  for (int round = 0; round < 5; ++round)
    CHECK(pool.lease(request) == 2);
  pool.policy.apply({.bans = {{{2, 1}, "why"}}}, {});
  CHECK(pool.policy.bans({}).at(0).reason == "why");
  CHECK(pool.lease(request) == 0);
}
