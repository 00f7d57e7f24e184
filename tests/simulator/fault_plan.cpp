#include "tests/simulator/fault_plan.hpp"

#include "tests/simulator/random_scenario.hpp"

#include <algorithm>

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

/// A row of f32 in a model of 8B parameters.
constexpr std::uint64_t real_row_bytes = 16 << 10;

/// A third of the models have only full layers. In the others, spans differ in what they keep.
layer_memories draw_layer_memories(dice& roll) {
  using enum layer_memories::kind;
  layer_memories drawn{.window = roll.pick({2U, 7U, 16U, 33U}),
                       .state_pages_per_layer = roll.between(1, 3)};
  if (!roll.one_in(3))
    for (layer_memories::kind& kind : drawn.kinds)
      kind = roll.pick({full, windowed, recurrent});
  return drawn;
}

/// From 10 to 100 Mbit/s.
scenario_link draw_slow_link(dice& roll) {
  return {roll.pick<duration>({200us, 5ms, 40ms}), roll.pick({1.25e6, 3.75e6, 12.5e6})};
}

class plan_draw {
public:
  explicit plan_draw(std::uint64_t seed) : roll_(seed), plan_{seed, draw_scenario(roll_)} {}

  fault_plan draw() {
    plan_.busy_time = roll_.between(2s, 8s);
    plan_.doors = roll_.one_in(5) ? 2 : 1;
    plan_.full_mesh = roll_.one_in(4);
    const bool has_long_prompts = plan_.has_spans() && roll_.one_in(7);
    if (has_long_prompts)
      enlarge_machines();
    draw_links(has_long_prompts);
    // Over the faster of the limited links, a transfer is several chunks and takes a while.
    const bool pads = plan_.cluster.link.bytes_per_s > 1e6 && !has_long_prompts;
    plan_.audit = {!roll_.one_in(4), pads ? 15'000U : 0U,
                   has_long_prompts ? 0 : roll_.pick({0.0, 0.01}), draw_layer_memories(roll_)};
    draw_load(roll_.between(4, 16), plan_.busy_time);
    if (has_long_prompts)
      draw_long_prompts();
    draw_faults();
    for (int count = 0; count < 2; ++count)
      plan_.later_requests.push_back(draw_request(48));
    return std::move(plan_);
  }

private:
  void enlarge_machines() {
    for (scenario_pool& pool : plan_.cluster.pools) {
      pool.device.memory_bytes = 8192;
      pool.device.max_batch_tokens = roll_.pick({128U, 256U});
      pool.device.max_batch_size = roll_.between(3, 8);
    }
  }

  std::pair<std::uint32_t, std::uint32_t> draw_pair(std::uint32_t nodes) {
    const std::uint32_t one = roll_.between(0, nodes - 1);
    return {one, (one + roll_.between(1, nodes - 1)) % nodes};
  }

  [[nodiscard]] std::uint32_t nodes() const { return plan_.machines() + plan_.doors; }

  void draw_links(bool has_long_prompts) {
    scenario& cluster = plan_.cluster;
    if (has_long_prompts || roll_.one_in(6))
      cluster.link = draw_slow_link(roll_);
    // Over the slowest link, only a small model can be split.
    cluster.activation_bytes =
        cluster.link.bytes_per_s.value_or(1e9) < 1e6 ? roll_.pick<std::uint64_t>({0, 1024})
        : has_long_prompts                           ? real_row_bytes
                           : roll_.pick<std::uint64_t>({0, 1024, real_row_bytes});
    for (std::uint32_t left = roll_.one_in(3) ? roll_.between(1, 3) : 0; left > 0; --left) {
      const auto [one, other] = draw_pair(nodes());
      plan_.pair_links.push_back({one, other, draw_slow_link(roll_)});
    }
    plan_.loss_odds = roll_.pick({0U, 0U, 0U, 20U, 200U});
  }

  [[nodiscard]] std::uint32_t longest_sequence() const {
    std::vector<instance_record> records;
    records.reserve(plan_.cluster.pools.size());
    for (const scenario_pool& pool : plan_.cluster.pools)
      records.push_back({.layers = pool.layers.value_or(layer_range{0, scripted_layers}),
                         .context = context_of(pool)});
    return longest_context(records, scripted_layers);
  }

  /// Prompts share prefixes.
  std::vector<token_id> draw_tokens(std::uint32_t count) {
    std::vector<token_id> tokens(count, roll_.pick({'a', 'b'}));
    tokens[roll_.between(0, count - 1)] = 'c';
    return tokens;
  }

  /// A few prompts take many steps, and a few replies outlast their credit.
  planned_request draw_request(std::uint32_t context) {
    const std::uint32_t length =
        roll_.between(1, roll_.one_in(20) ? std::min(context, 400U) - 8 : 40);
    planned_request drawn;
    drawn.asked.tokens = draw_tokens(length);
    drawn.asked.max_tokens =
        std::min(roll_.one_in(30) ? 300 : roll_.between(1, 50), context - length);
    drawn.choices = roll_.one_in(8) ? 2 : 1;
    return drawn;
  }

  planned_request& add(planned_request request, duration latest) {
    request.arrival = roll_.between(0s, latest);
    request.door = roll_.between(0, plan_.doors - 1);
    return plan_.requests.emplace_back(std::move(request));
  }

  /// Some readers are slow at first, and some go away.
  void draw_load(std::uint32_t count, duration latest) {
    for (; count > 0; --count) {
      planned_request& next = add(draw_request(longest_sequence()), latest);
      if (roll_.one_in(8))
        next.paused_until = next.arrival + roll_.between(0s, 8s);
      else if (roll_.one_in(10))
        next.cancelled_at = next.arrival + roll_.between(0s, 2s);
    }
  }

  /// The rows of each are more than may wait for a stage.
  void draw_long_prompts() {
    for (std::uint32_t left = roll_.between(1, 2); left > 0; --left) {
      planned_request& next = add({.asked = prompt{draw_tokens(roll_.between(2500, 4000)), 4}}, 2s);
      if (roll_.one_in(2))
        next.cancelled_at = next.arrival + roll_.between(0s, 6s);
    }
  }

  /// In half of the runs no machine fails, so that nothing excuses a failure or a wait.
  void draw_faults() {
    if (roll_.one_in(2)) {
      add_faults(roll_, plan_.cluster, plan_.busy_time);
      for (std::uint32_t left = roll_.one_in(2) ? roll_.between(1, 3) : 0; left > 0; --left)
        add_cut(nodes(), roll_.between(0s, 9s));
    }
    const bool shares_work = plan_.cluster.pools.front().is_specialised();
    if (roll_.one_in(shares_work ? 2 : 6)) {
      for (std::uint32_t left = roll_.one_in(4) ? 2 : 1; left > 0; --left)
        add_cut(shares_work && !roll_.one_in(6) ? plan_.machines() : nodes(), std::nullopt);
      // These arrive when the nodes have had time to notice, and sometimes to refuse requests.
      draw_load(3, plan_.busy_time + roll_.pick({6s, 6s, 18s}));
    }
    for (std::uint32_t left = roll_.one_in(3) ? roll_.between(1, 2) : 0; left > 0; --left)
      add_door_fault();
    for (std::uint32_t left = roll_.one_in(3) ? roll_.between(1, 3) : 0; left > 0; --left)
      add_crash();
  }

  duration draw_time() { return roll_.between(0s, plan_.busy_time); }

  void add_cut(std::uint32_t among, std::optional<duration> length) {
    const auto [one, other] = draw_pair(among);
    plan_.cuts.push_back({draw_time(), one, other, length});
  }

  /// Only a second front door dies for good.
  void add_door_fault() {
    using enum fault_kind;
    const std::uint32_t door = roll_.between(0, plan_.doors - 1);
    const fault_kind kind = roll_.pick({restart, freeze, partition, door > 0 ? crash : restart});
    const duration length = kind == crash ? 0s : roll_.between(0s, roll_.one_in(2) ? 500ms : 9s);
    plan_.door_faults.push_back(
        {.kind = kind, .at = draw_time(), .node = plan_.machines() + door, .length = length});
  }

  void add_crash() {
    if (roll_.one_in(4))
      plan_.crashes.push_back({draw_time(), roll_.between(0, plan_.machines() - 1),
                               roll_.pick({"link", "registry", "updater", "instance"})});
    else
      plan_.crashes.push_back(
          {draw_time(), roll_.between(plan_.machines(), nodes() - 1),
           roll_.pick({"link", "registry", "updater", "balancer", "dispatcher"})});
  }

  dice roll_;
  fault_plan plan_;
};

} // namespace

std::uint32_t fault_plan::machines() const {
  std::uint32_t count = 0;
  for (const scenario_pool& pool : cluster.pools)
    count += pool.count;
  return count;
}

const scenario_pool& fault_plan::pool_of(std::uint32_t machine) const {
  auto pool = cluster.pools.begin();
  for (; machine >= pool->count; ++pool)
    machine -= pool->count;
  return *pool;
}

bool fault_plan::has_spans() const {
  return std::ranges::any_of(cluster.pools, &scenario_pool::has_spans);
}

fault_plan draw_fault_plan(std::uint64_t seed) {
  return plan_draw(seed).draw();
}

} // namespace troupe::test
