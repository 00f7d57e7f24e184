#include "actors/link/link_survey.hpp"
#include "actors/link/membership.hpp"
#include "tests/support/catch.hpp"

#include <random>
#include <set>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr instant start{1h};

/// Node 1, with nodes 2 and 3 as its peers.
struct surveyed {
  surveyed() {
    for (const std::uint64_t peer : {2, 3}) {
      survey.add_peer(peer, now);
      survey.note_round_trip(peer, 10ms, false);
    }
  }

  void pass(duration time) {
    for (const instant end = now + time; now < end; now += membership::tick_period) {
      survey_decisions decided = survey.review(now);
      reports += decided.report ? 1 : 0;
      table = decided.table.value_or(table);
      if (decided.probe)
        probes.push_back(*decided.probe);
    }
  }

  link_survey survey{1};
  instant now = start;
  link_table table;
  int reports = 0;
  std::vector<std::uint64_t> probes;
};

} // namespace

TEST_CASE("a pair is cut once either node reports its links without the other") {
  surveyed node;
  node.pass(1s);
  CHECK(!node.table.is_cut(2, 3));
  node.survey.take_report(3, {{{1}}});
  node.pass(1s);
  CHECK((node.table.is_cut(2, 3) && node.table.is_cut(3, 2) && !node.table.is_cut(1, 3)));
  node.survey.remove_peer(2);
  CHECK(node.survey.review(node.now).table.value().is_cut(1, 2));
}

TEST_CASE("noise and queues are not reported, and a real change is") {
  surveyed node;
  node.survey.note_bandwidth(2, 1e6, node.now);
  node.pass(1s);
  node.survey.note_bandwidth(2, 1.2e6, node.now);
  for (int echo = 0; echo < 10; ++echo)
    node.survey.note_round_trip(2, 80ms, true);
  node.pass(1s);
  CHECK(node.reports == 1);
  node.survey.note_bandwidth(2, 5e5, node.now);
  for (int echo = 0; echo < 4; ++echo)
    node.survey.note_round_trip(2, 30ms, false);
  node.pass(1s);
  CHECK(node.table.bytes_per_s(1, 2) == 5e5);
  CHECK(node.table.round_trip(2, 1) == duration(30ms));
  CHECK(!node.table.bytes_per_s(2, 1));
}

TEST_CASE("a link between two spans is probed at once and often, and others late and seldom") {
  surveyed node;
  node.survey.set_sends_bulk(true);
  node.survey.take_report(3, {.sends_bulk = true});
  node.pass(1s);
  CHECK(node.probes == std::vector<std::uint64_t>{3});
  node.pass(149s);
  CHECK(node.probes == std::vector<std::uint64_t>{3, 2, 3, 3});
}

TEST_CASE("nodes that first probed a newcomer together do not go on sharing its link") {
  const auto second_probe = [](std::uint64_t node) {
    link_survey survey(node);
    survey.set_sends_bulk(true);
    survey.add_peer(1, start);
    survey.note_round_trip(1, 1ms, false);
    survey.take_report(1, {.sends_bulk = true});
    instant now = start;
    for (int probes = 0; probes < 2; now += membership::tick_period)
      probes += survey.review(now).probe ? 1 : 0;
    return now;
  };
  std::mt19937_64 random(1);
  std::set<instant> times;
  for (int node = 0; node < 8; ++node)
    times.insert(second_probe(random()));
  CHECK(times.size() >= 6);
}

TEST_CASE("the node that dialled dials again for bulk data, and a failure of that is no problem") {
  membership members(1, true);
  members.set_targets({"b"}, start);
  members.open({10, "b", "b"}, start);
  members.greet(10, {2, "b", "b"}, start);
  members.take_decisions();
  members.tick(start + 1s);
  CHECK(members.take_decisions().dials == std::vector<std::string>{"b"});
  members.fail_dial({"b", "no answer"}, start + 1s);
  CHECK(members.peers().problems.empty());
  CHECK(members.bulk_route_to(2) == 10);

  members.tick(start + 2s);
  CHECK(members.take_decisions().dials.size() == 1);
  members.open({11, "b", "b"}, start + 2s);
  members.greet(11, {2, "b", "b"}, start + 2s);
  members.tick(start + 3s);
  CHECK(members.take_decisions().dials.empty());
  CHECK((members.route_to(2, start + 3s) == 10U && members.bulk_route_to(2) == 11));
  members.close(11, "closed", start + 3s);
  CHECK(members.peers().connected.empty());
}
