#include "actors/instance/step_monitor.hpp"
#include "actors/node/device_life.hpp"
#include "actors/node/drain_timer.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace std::chrono_literals;

namespace {

using phase = device_life::phase;
using recovery = device_life::recovery;

constexpr instant start{1h};

device_life serving(layer_range layers) {
  device_life life;
  REQUIRE(life.assign(layers));
  life.loaded({{}});
  return life;
}

} // namespace

TEST_CASE("a device that never loads ends its node, and one that cannot load again is given up") {
  CHECK(device_life().crashed("no file", true) == recovery::end_node);
  device_life life = serving({0, 4});
  CHECK(life.crashed("a fault", true) == recovery::load_again);
  CHECK(life.engines().empty());
  CHECK(life.crashed("it will not open", true) == recovery::give_up);
  CHECK(life.fault() == "a fault");
  CHECK(serving({0, 4}).crashed("once too often", false) == recovery::give_up);
}

TEST_CASE("a device that fails on new layers goes back to its old ones, once") {
  device_life life = serving({0, 4});
  REQUIRE(life.assign({4, 8}));
  CHECK(life.is(phase::vacating));
  CHECK(!life.assign({2, 6}));
  life.unload();
  CHECK(life.layers() == layer_range{4, 8});
  CHECK(life.crashed("no room", true) == recovery::load_again);
  CHECK(life.layers() == layer_range{0, 4});
  CHECK(life.crashed("no room", true) == recovery::give_up);
}

TEST_CASE("a drain waits for the work, but not beyond its timeout, and then for the last packets") {
  const bool finishes = GENERATE(true, false);
  drain_timer drain(30s, true);
  CHECK((!drain.advance(start, true) && drain.phase() == draining::no));
  drain.begin(start);
  drain.begin(start + 20s);
  CHECK((!drain.advance(start + 29s, false) && drain.phase() == draining::finishing));
  const instant left = start + (finishes ? 29s : 30s);
  CHECK((!drain.advance(left, finishes) && drain.phase() == draining::leaving));
  CHECK(drain.deadline() > left);
  CHECK(drain.advance(drain.deadline(), false));
}

TEST_CASE("an idle node with no peers ends as soon as it drains") {
  drain_timer drain(30s, false);
  drain.begin(start);
  CHECK(drain.advance(start, true));
}

TEST_CASE("a stall is reported once, and ends with its step") {
  step_monitor steps({});
  const duration allowed = steps.begin({item_batch{{"a", 3}}}, start);
  CHECK(!steps.check(start + allowed - 1ms));
  CHECK(steps.check(start + allowed));
  CHECK_THAT(steps.problem(), mentions("stalled"));
  CHECK((!steps.check(start + 2 * allowed) && !steps.next_deadline()));
  steps.end({.time = 2 * allowed});
  CHECK(steps.problem().empty());
  CHECK(steps.begin({item_batch{{"a", 3}}}, start + 1h) > 2 * allowed);
  instance_load load;
  steps.describe(load);
  CHECK((load.computed_tokens == 6 && duration(load.busy_ns) == 2 * allowed));
}

TEST_CASE("a step that waits behind a neighbour's long one has not stalled") {
  step_monitor steps({});
  steps.note_start({start, start + 10min});
  steps.begin({item_batch{{"a"}}}, start + 1s);
  CHECK(!steps.check(start + 9min));
  steps.note_start({start + 9min, start + 9min + 5s});
  CHECK(steps.check(start + 9min + 5s));
}
