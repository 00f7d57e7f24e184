#include "tests/simulator/fault_plan.hpp"
#include "tests/simulator/fault_run.hpp"
#include "tests/simulator/random_scenario.hpp"
#include "tests/support/catch.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// A machine on which the whole model reads a prompt's token in about half a millisecond.
scenario_pool machine(std::optional<layer_range> layers, double step_ms = 20) {
  return {.device = {.step_time = {{1, 64}, {step_ms, 3 * step_ms}, {step_ms, 2 * step_ms}},
                     .max_batch_size = 8,
                     .max_batch_tokens = 256,
                     .page_tokens = 16,
                     .memory_bytes = 16384,
                     .kv_bytes_per_token = 1},
          .layers = layers};
}

fault_plan plan_for(std::vector<scenario_pool> pools) {
  fault_plan plan;
  plan.cluster = {.model_name = "m", .pools = std::move(pools), .model_layers = scripted_layers};
  return plan;
}

/// Its prompt shares no prefix with the 255 before it.
planned_request& add_request(fault_plan& plan, duration arrival, std::size_t prompt_tokens,
                             std::uint32_t reply_tokens) {
  const auto token = static_cast<token_id>(plan.requests.size() % 256);
  return plan.requests.emplace_back(
      planned_request{arrival, prompt{std::vector(prompt_tokens, token), reply_tokens}});
}

/// Requires that no promise is broken.
fault_run_counts run_clean(const fault_plan& plan) {
  const fault_run_result run = run_with_faults(plan);
  CHECK(run.violation == "");
  return run.counts;
}

TEST_CASE("requests go round a lasting cut between the fastest stages") {
  fault_plan plan = plan_for(
      {machine(layer_range{0, 2}), machine(layer_range{2, 4}), machine(layer_range{0, 2}, 60)});
  plan.cuts = {{.at = 1s, .one = 0, .other = 1}};
  for (int second = 0; second < 20; second += 2)
    add_request(plan, second * 1s, 20, 80);
  const fault_run_counts counts = run_clean(plan);
  CHECK(counts.served == 10);
  CHECK(counts.served_despite_cut == 9);
}

TEST_CASE("a stream goes on while a long prompt crosses a slow link, and when that is cancelled") {
  fault_plan plan = plan_for({machine(layer_range{0, 2}), machine(layer_range{2, 4})});
  plan.cluster.link = {5ms, 30e6 / 8};
  plan.cluster.activation_bytes = 16 << 10;
  plan.loss_odds = GENERATE(0, 50);
  add_request(plan, 0s, 10, 250);
  add_request(plan, 1s, 8000, 1).cancelled_at = 12s;
  const fault_run_counts counts = run_clean(plan);
  CHECK(counts.served == 1);
  CHECK(counts.full_windows == 1);
}

TEST_CASE("rows wait for the word that comes before them, when a lost segment holds that up") {
  fault_plan plan = plan_for({machine(layer_range{0, 2}), machine(layer_range{2, 4})});
  plan.audit.layers = {.window = 16};
  plan.audit.layers.kinds.fill(layer_memories::kind::windowed);
  plan.cluster.activation_bytes = 16 << 10;
  plan.loss_odds = 100;
  for (int count = 0; count < 500; ++count)
    add_request(plan, count * 250ms, 5, 1);
  CHECK(run_clean(plan).served == 500);
}

TEST_CASE("a burst of prompts does not fill the line from its front door") {
  fault_plan plan = plan_for({machine(std::nullopt, 1)});
  plan.cluster.link = {5ms, 10e6 / 8};
  for (int count = 0; count < 20; ++count)
    add_request(plan, count * 1ms, 8000, 1);
  CHECK(run_clean(plan).served == 20);
}

TEST_CASE("the work of a front door that dies or is cut off is dropped, and another's goes on") {
  fault_plan plan = plan_for({machine(layer_range{0, 2}), machine(layer_range{2, 4})});
  plan.doors = 2;
  const fault_kind kind = GENERATE(fault_kind::crash, fault_kind::partition);
  plan.door_faults = {{.kind = kind, .at = 1s, .node = 3, .length = 8s}};
  add_request(plan, 0s, 10, 1000);
  add_request(plan, 0s, 10, 1000).door = 1;
  CHECK(run_clean(plan).served == (kind == fault_kind::crash ? 1 : 2));
}

TEST_CASE("a baseline's prompts that are read in pieces do not evict each other for ever") {
  using enum layer_memories::kind;
  dice roll(GENERATE(135, 450, 953, 1290));
  scenario_pool small = machine(std::nullopt);
  small.scheduling = {scheduler_kind::splitwise, roll.pick({1U, 4U})};
  small.device.max_batch_tokens = roll.between(9, 30);
  small.device.page_tokens = roll.pick({1U, 4U, 16U});
  small.device.max_batch_size = roll.between(1, 8);
  small.device.memory_bytes = roll.between(48, 80);
  fault_plan plan = plan_for({small});
  plan.audit.layers = {.window = roll.pick({2U, 7U, 16U, 33U}),
                       .state_pages_per_layer = roll.between(1, 3)};
  for (layer_memories::kind& kind : plan.audit.layers.kinds)
    kind = roll.pick({full, windowed, recurrent});
  for (int count = 0; count < 6; ++count) {
    const std::uint32_t reply_tokens = roll.between(1, 8);
    const std::uint32_t prompt_tokens = roll.between(10, 40);
    add_request(plan, roll.between(0s, 200ms), prompt_tokens, reply_tokens);
  }
  CHECK(run_clean(plan).served == 6);
}

TEST_CASE("a fault run's seed replays it exactly") {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    INFO("seed " << seed);
    CHECK((run_with_faults(seed) == run_with_faults(seed)));
  }
}

} // namespace
} // namespace troupe::test
