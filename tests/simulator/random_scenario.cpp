#include "tests/simulator/random_scenario.hpp"

#include "tests/actors/scripted.hpp"

#include <algorithm>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// A token takes a byte.
scenario_pool draw_pool(dice& roll) {
  using enum scheduler_kind;
  const double step_ms = roll.between(10, 80);
  const std::uint32_t batch_size = roll.between(1, 8);
  return {.count = roll.between(1, 2),
          .scheduling = {roll.pick({chunked, chunked, splitwise, splitwise, orca, fifo}),
                         roll.pick({1U, 4U, 1000U})},
          .device = {.step_time = {{1, 64}, {step_ms, 3 * step_ms}, {step_ms, 2 * step_ms}},
                     .max_batch_size = batch_size,
                     .max_batch_tokens = batch_size + roll.between(8, 48),
                     .page_tokens = roll.pick({1U, 4U, 16U}),
                     .memory_bytes = roll.one_in(2) ? roll.between(48, 160) : 640,
                     .kv_bytes_per_token = 1}};
}

void add_roles(dice& roll, std::vector<scenario_pool>& pools) {
  const std::uint32_t page_tokens = roll.pick({1U, 4U, 16U});
  for (const instance_role role : {instance_role::prefill, instance_role::decode}) {
    scenario_pool& pool = pools.emplace_back(draw_pool(roll));
    pool.scheduling.role = role;
    if (!roll.one_in(12)) // Or else nothing may be able to move between them.
      pool.device.page_tokens = page_tokens;
  }
}

scenario_pool& add_stage(dice& roll, std::vector<scenario_pool>& pools) {
  scenario_pool& pool = pools.emplace_back(draw_pool(roll));
  pool.scheduling.scheduler = scheduler_kind::chunked;
  pool.count = roll.between(1, 2);
  return pool;
}

/// Each may reach back into the one before.
void add_spans(dice& roll, std::vector<scenario_pool>& pools) {
  for (std::uint32_t covered = 0; covered < scripted_layers;) {
    const std::uint32_t end = roll.between(covered + 1, scripted_layers - (covered == 0 ? 1 : 0));
    add_stage(roll, pools).layers = {roll.one_in(2) ? roll.between(0, covered) : covered, end};
    covered = end;
  }
}

/// They can cover the model with one of them lost.
void add_automatic_spans(dice& roll, std::vector<scenario_pool>& pools) {
  scenario_pool& pool = add_stage(roll, pools);
  const std::uint32_t length = roll.pick({1U, 2U, 2U, 3U});
  for (std::uint32_t begin = 0; begin < scripted_layers; ++begin)
    pool.span_limits.push_back(std::min(begin + length, scripted_layers));
  pool.count = (scripted_layers - 1) / length + roll.between(2, 3);
}

std::vector<scenario_pool> draw_pools(dice& roll) {
  std::vector<scenario_pool> pools;
  const auto add = roll.pick({decltype(&add_roles){}, &add_roles, &add_roles, &add_roles,
                              &add_spans, &add_spans, &add_spans, &add_automatic_spans});
  if (add != nullptr)
    add(roll, pools);
  else
    pools.push_back(draw_pool(roll));
  if (add != nullptr && add != &add_roles && roll.one_in(10))
    add_roles(roll, pools);
  else if (roll.one_in(add != nullptr ? 3 : 2))
    pools.push_back(draw_pool(roll));
  return pools;
}

/// Any node, unless there are spans: then one with a twin.
void add_crash(dice& roll, scenario& drawn, duration busy_time) {
  fault crash{.kind = fault_kind::crash, .at = roll.between(0s, busy_time)};
  std::uint32_t nodes = 0;
  for (const scenario_pool& pool : drawn.pools) {
    if (pool.has_spans() && pool.count > 1)
      crash.node = nodes + roll.between(0, pool.count - 1);
    nodes += pool.count;
  }
  if (crash.node || (nodes > 1 && std::ranges::none_of(drawn.pools, &scenario_pool::has_spans)))
    drawn.faults.push_back(crash);
}

} // namespace

scenario draw_scenario(dice& roll) {
  using enum balancer_kind;
  scenario drawn{.model_name = "m", .pools = draw_pools(roll), .model_layers = scripted_layers};
  const bool has_roles = drawn.pools.front().scheduling.role != instance_role::mixed;
  drawn.admission = {has_roles ? roll.pick({earliest_finish, mixed_pool})
                               : roll.pick({earliest_finish, earliest_finish, virtual_time,
                                            round_robin, least_tokens, mixed_pool}),
                     roll.one_in(6) ? 3U : 1000U,
                     roll.one_in(6) ? std::optional<duration>(5s) : std::nullopt, request_timeout,
                     roll.pick({20U, 8192U})};
  drawn.link = {roll.pick<duration>({0ms, 200us, 40ms}),
                roll.pick<std::optional<double>>({std::nullopt, std::nullopt, 50e3, 2e6})};
  return drawn;
}

void add_faults(dice& roll, scenario& drawn, duration busy_time) {
  using enum fault_kind;
  while (drawn.faults.empty())
    for (const fault_kind kind : {restart, freeze, slow_down, partition})
      if (roll.one_in(2))
        drawn.faults.push_back({.kind = kind,
                                .every = roll.between(busy_time / 4, busy_time),
                                .length = roll.between(0s, roll.one_in(2) ? 500ms : 7s),
                                .factor = roll.pick({3.0, 100.0})});
  if (roll.one_in(3))
    add_crash(roll, drawn, busy_time);
}

std::uint32_t context_of(const scenario_pool& pool) {
  const std::uint32_t page = pool.device.page_tokens;
  return static_cast<std::uint32_t>(*pool.device.memory_bytes) / page * page;
}

} // namespace troupe::test
