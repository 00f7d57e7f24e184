#include "actors/catalog/retirement.hpp"
#include "actors/registry/record_table.hpp"
#include "actors/updater/own_records.hpp"
#include "actors/updater/view_changes.hpp"
#include "api/coming_models.hpp"
#include "api/link_watch.hpp"
#include "tests/support/catch.hpp"

#include <fmt/core.h>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr instant start{1h};
constexpr address engine_at{1, 1};

std::vector<instance_record> models(std::size_t count) {
  std::vector<instance_record> records(count, {.instance = engine_at});
  for (std::size_t index = 0; index < count; ++index)
    records[index].id = {fmt::format("m{:04}", index), {0}};
  return records;
}

bool deliver(const own_records::declaration& made, record_table& table, instant now) {
  for (const instance_record& record : made.records)
    table.declare(record, 5s, now);
  return made.renewal.node == 0 || table.renew(made.renewal, 5s, now);
}

} // namespace

TEST_CASE("of many records only those that changed are sent, and a checksum renews the rest") {
  own_records own(0, start);
  record_table table;
  std::vector<instance_record> records = models(1000);
  CHECK(own.replace(engine_at, records, true).is_urgent);
  CHECK(deliver(own.take_declaration(1, false), table, start));
  instant now = start;
  for (std::size_t round = 0; round < 10; ++round) {
    now += 1s;
    records[round].load.running = 1;
    if (round % 2 == 0)
      CHECK(!own.replace(engine_at, records, true).is_urgent);
    else
      own.update_loads(engine_at, {records[round]});
    const own_records::declaration made = own.take_declaration(1, true);
    CHECK(made.records.size() == 1);
    CHECK(deliver(made, table, now));
  }
  const std::vector<instance_record> held = table.list({}, now);
  CHECK(held.size() == 1000);
  CHECK(compare_views(held, records).services.empty());
  // A ban lasts until its instance has a later version.
  CHECK(deliver(own.take_declaration(1, true), table, now));
  CHECK(table.list({}, now).back().version > held.back().version);
}

TEST_CASE("a registry that has missed a change or a withdrawal renews nothing") {
  own_records own(0, start);
  record_table table;
  std::vector<instance_record> records = models(100);
  own.replace(engine_at, records, true);
  deliver(own.take_declaration(1, true), table, start);
  if (GENERATE(false, true))
    records.pop_back();
  else
    records.back().state = instance_state::failing;
  own.replace(engine_at, records, true);
  own.take_declaration(1, false);
  CHECK(!deliver(own.take_declaration(1, true), table, start + 4s));
  CHECK(table.list({}, start + 5s).empty());
}

TEST_CASE("a change of view names its services, and says whether it is more than load") {
  const std::vector<instance_record> before = models(4);
  std::vector<instance_record> after = before;
  after[0].version = 9;
  after[2].load.waiting = 1;
  CHECK(compare_views(before, after).services == std::vector<std::string>{"m0002"});
  CHECK(!compare_views(before, after).is_more_than_load);
  after.erase(after.begin() + 1);
  for (const view_changes& changes : {compare_views(before, after), compare_views(after, before)}) {
    CHECK(changes.services == std::vector<std::string>{"m0001", "m0002"});
    CHECK(changes.is_more_than_load);
  }
}

TEST_CASE("an engine that has never listed its models is awaited, but not for ever") {
  own_records own(0, start);
  const node_state node{.incarnation = 1, .upstreams = 2};
  own.replace(engine_at, {}, true);
  own.replace({1, 2}, {}, false);
  CHECK(own.outlook(node, start).awaits_engines);
  const node_outlook late = own.outlook(node, start + own_records::engine_patience);
  CHECK((late.unlisted_engines == 1 && !late.awaits_engines));
  CHECK(own.replace({1, 2}, {}, true).is_urgent);
  CHECK(!own.outlook(node, start).awaits_engines);
}

TEST_CASE("with etcd, its first answer is awaited for a while, and its nodes while it names them") {
  coming_models coming;
  const auto doubt = [&coming](const peer_list& peers, duration since_start) {
    coming.update({1, "door"}, peers, {}, {}, start + since_start);
    return coming.why_unsure();
  };
  CHECK_THAT(doubt({.gossip = false}, 0s), mentions("etcd"));
  CHECK(doubt({.gossip = false}, coming_models::member_patience).empty());
  const peer_list named{.unreached = {"a:1"}, .has_targets = true, .gossip = false};
  CHECK_THAT(doubt(named, 1min), mentions("a:1"));
  CHECK_THAT(doubt(named, 1h), mentions("a:1"));
}

TEST_CASE("two nodes that nobody dials are no problem, however long they stay apart") {
  const auto linked_to = [](std::vector<link_quality> links) {
    return std::make_shared<const link_report>(link_report{std::move(links)});
  };
  const link_table star(link_table::reports{{1, linked_to({link_quality{2}, link_quality{3}})},
                                            {2, linked_to({link_quality{1}})},
                                            {3, linked_to({link_quality{1}})}});
  const std::vector<node_hello> nodes{{1, "a"}, {2, "b"}, {3, "c"}};
  link_watch watch;
  watch.update(nodes, {2, 3}, star, start);
  watch.update(nodes, {2, 3}, star, start + 1h);
  CHECK(watch.problems().empty());
  watch.update(nodes, {2}, star, start + 1h);
  CHECK(watch.problems().size() == 1);
}

TEST_CASE("beyond a limit, the vacant names that went first are forgotten") {
  node_state node;
  retirement policy;
  service_changes changes;
  node.services["oldest"].phase = service_phase::vacant;
  policy.review(node, {}, start, changes);
  for (const instance_record& record : models(retirement::most_vacant))
    node.services[record.id.service].phase = service_phase::vacant;
  policy.review(node, {}, start + 1s, changes);
  policy.review(node, {}, start + 1h, changes);
  CHECK(changes.forget == std::vector<std::string>{"oldest"});
}
