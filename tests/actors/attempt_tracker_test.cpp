#include "actors/dispatcher/attempt_tracker.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr address first{1, 1};
constexpr address second{2, 1};
constexpr address decode{3, 1};
const std::vector<std::string> labels{"a", "b"};

std::vector<address> cancelled_at(const dispatch_decisions& decided) {
  std::vector<address> instances;
  for (const auto& [instance, packet] : decided.mail)
    if (!packet.cancels.empty())
      instances.push_back(instance);
  return instances;
}

} // namespace

TEST_CASE(
    "a new balancer is asked only for what was not granted, and a second grant starts nothing") {
  attempt_tracker attempts({9, 1});
  const lease_id running = attempts.begin({.prompt_tokens = 1});
  const lease_id waiting = attempts.begin({.prompt_tokens = 2});
  REQUIRE(attempts.accept({running, {{first}}}));
  attempts.take_decisions();
  attempts.ask_again();
  CHECK(!attempts.accept({running, {{second}}}));
  const lease_changes changes = attempts.take_decisions().leases;
  REQUIRE(changes.requests.size() == 1);
  CHECK((changes.requests[0].lease == waiting && changes.requests[0].prompt_tokens == 2));
  CHECK(changes.ends.empty());
}

TEST_CASE("a grant for an attempt that has ended is given back") {
  attempt_tracker attempts({9, 1});
  const lease_id lease = attempts.begin({});
  attempts.end({lease});
  attempts.take_decisions();
  CHECK(!attempts.accept({lease, {{first}}}));
  CHECK(attempts.take_decisions().leases.ends.at(0).lease == lease);
}

TEST_CASE("a lost stage is blamed, and is told to let go too, in case it is back") {
  attempt_tracker attempts({9, 1});
  REQUIRE(attempts.accept({attempts.begin({}), {{first}, {second}}}));
  CHECK(attempts.lost_with({7, 0}, false).empty());
  std::uint32_t failures = 0;
  const bool bounced = GENERATE(false, true);
  CHECK(!attempts.lose(attempts.lost_with({second.node, 0}, bounced).at(0), labels, failures));
  const dispatch_decisions decided = attempts.take_decisions();
  CHECK(decided.leases.ends.at(0).outcome == lease_outcome::failure);
  CHECK(decided.leases.ends.at(0).culprit == second);
  CHECK(cancelled_at(decided) == std::vector{first, second});
  CHECK((failures == (bounced ? 0 : 1) && decided.failovers.size() == labels.size()));
}

TEST_CASE("once the decode instance has taken over, only its loss matters") {
  attempt_tracker attempts({9, 1});
  const lease_id lease = attempts.begin({});
  REQUIRE(attempts.accept({lease, {{first}}, decode}));
  CHECK(attempts.lost_with(first, false).size() == 1);
  CHECK(attempts.lost_with(decode, false).size() == 1);
  attempts.note_takeover(lease);
  CHECK(attempts.lost_with(first, false).empty());
  attempts.end({lease});
  CHECK(cancelled_at(attempts.take_decisions()) == std::vector{decode});
}

TEST_CASE("work is given up for crashes that it may have caused, and never for bounces") {
  attempt_tracker attempts({9, 1});
  std::uint32_t failures = 0;
  const auto try_and_lose = [&](bool link) {
    REQUIRE(attempts.accept({attempts.begin({}), {{first}}}));
    return attempts.lose((link ? attempts.lost_with_link() : attempts.lost_with(first, true)).at(0),
                         labels, failures);
  };
  for (std::uint32_t round = 0; round < max_retries; ++round)
    CHECK((!try_and_lose(false) && !try_and_lose(false) && !try_and_lose(true)));
  CHECK(try_and_lose(true).value().outcome() == request_outcome::failed);
}
