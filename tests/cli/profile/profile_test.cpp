#include "cli/profile/overhead_profile.hpp"
#include "cli/profile/step_profile.hpp"
#include "tests/support/catch.hpp"

#include <functional>
#include <map>
#include <set>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

const engine_limits roomy{.layers = {0, 2},
                          .vocabulary = 50,
                          .context = 4096,
                          .pages = 1000,
                          .page_tokens = 16,
                          .batch_size = 24,
                          .batch_tokens = 100};

/// A step takes 5 ms, plus 1 ms a token, 300 us a drawn token, and 2 us for each earlier position
/// that a prompt token attends to or 7 us for a decode's. A window limits its layers' share of
/// that.
class known_engine final : public engine {
public:
  explicit known_engine(engine_limits limits, int stall_every = 0)
      : limits_(std::move(limits)), stall_every_(stall_every) {}

  [[nodiscard]] engine_limits limits() const override { return limits_; }

  step_result run(const step& work) override {
    duration time = 5ms;
    std::size_t tokens = 0;
    std::set<std::uint32_t> pages;
    std::set<token_id> distinct;
    for (const step_entry& entry : work.entries()) {
      const std::size_t end = entry.position + entry.tokens.size();
      in_bounds =
          in_bounds && end <= limits_.context && !entry.tokens.empty() && has_its_pages(entry);
      int group = 0;
      for (const auto* list : {&entry.pages, &entry.window_pages, &entry.state_after}) {
        for (const std::uint32_t page : *list)
          in_bounds = in_bounds && page < limits_.pages && pages.insert(page).second &&
                      groups_.try_emplace(page, group).first->second == group;
        ++group;
      }
      for (std::size_t position = entry.position; position < end; ++position, ++tokens) {
        const auto [full, windowed, window, state] = limits_.groups;
        const std::size_t seen =
            full * position + windowed * std::min<std::size_t>(position, window);
        time += 1ms + seen * (position < entry.prompt_tokens ? 2000ns : 7000ns) / (full + windowed);
      }
      distinct.insert(entry.tokens.begin(), entry.tokens.end());
      time += entry.samples ? 300us : 0us;
    }
    in_bounds =
        in_bounds && tokens <= limits_.batch_tokens && work.entries().size() <= limits_.batch_size;
    if (work.entries().size() == limits_.batch_size)
      fewest_distinct = std::min(fewest_distinct, distinct.size());
    if (stall_every_ > 0 && ++steps_ % stall_every_ == 0)
      time += 200ms;
    if (adjust)
      time += adjust(tokens);
    return {.time = time};
  }

  /// An optional function that gives a step's further time, by its tokens.
  std::function<duration(std::size_t)> adjust;
  /// Whether every step kept to the limits, with no page in two sequences or two groups.
  bool in_bounds = true;
  /// The fewest different tokens in a full batch.
  std::size_t fewest_distinct = SIZE_MAX;

private:
  [[nodiscard]] bool has_its_pages(const step_entry& entry) const {
    const page_groups& groups = limits_.groups;
    const std::size_t blocks = (entry.position + entry.tokens.size() + 15) / 16;
    const std::size_t first_seen = std::max(entry.position + 1, groups.window) - groups.window;
    return entry.pages.size() == blocks * groups.full_pages &&
           entry.first_window_block * 16UL <= first_seen &&
           entry.window_pages.size() == (blocks - entry.first_window_block) * groups.window_pages &&
           entry.state_after.size() == groups.state_pages;
  }

  std::map<std::uint32_t, int> groups_;
  engine_limits limits_;
  int stall_every_;
  int steps_ = 0;
};

step_time_table measure(engine& device) {
  return measure_steps(device, [](int, int) {});
}

step_entry sequence(std::uint32_t position, std::uint32_t tokens, std::uint32_t prompt_tokens) {
  return {.position = position,
          .tokens = std::vector<token_id>(tokens),
          .samples = true,
          .prompt_tokens = prompt_tokens};
}

TEST_CASE("a profile predicts steps that it never ran, though the machine stalled now and then") {
  engine_limits limits = roomy;
  limits.groups = GENERATE(page_groups{}, page_groups{1, 1, 40, 9});
  known_engine device(limits, GENERATE(0, 17));
  const step_time_table times = measure(device);
  CHECK(device.in_bounds);
  CHECK(device.fewest_distinct > limits.batch_size / 2);

  const step_entry decode = sequence(3000, 1, 10);
  const step_entry piece = sequence(2000, 70, 2070);
  step_entry unfinished = sequence(0, 30, 500);
  unfinished.samples = false;
  const std::vector<step> steps{{forward_pass{decode}},
                                {std::vector(19, decode)},
                                {std::vector(90, decode)},
                                {forward_pass{piece}},
                                {forward_pass{sequence(0, 900, 900)}},
                                {forward_pass{decode, decode, decode, piece}},
                                {forward_pass{unfinished}},
                                {forward_pass{decode, unfinished, piece, piece}}};
  for (const step& work : steps) {
    step_shape shape;
    for (const step_entry& entry : work.entries())
      shape.add(entry, limits.groups);
    CHECK(times.nanoseconds(shape) / 1e9 ==
          Approx(to_seconds(known_engine(limits).run(work).time)));
  }
}

TEST_CASE("however tight the limits, a profile keeps to them and gives a rising table") {
  engine_limits limits = roomy;
  limits.pages = GENERATE(1U, 3U, 70U);
  limits.context = std::min(GENERATE(1U, 17U, 4096U), limits.pages * limits.page_tokens);
  limits.batch_tokens = GENERATE(1U, 5U, 2048U);
  limits.batch_size = std::min(GENERATE(1U, 256U), limits.batch_tokens);
  limits.groups = GENERATE(page_groups{}, page_groups{1, 3, 40, 9}, page_groups{0, 1, 7, 0});
  const std::uint64_t least = limits.groups.pages_for(limits.context, limits.batch_tokens, 16);
  limits.pages = std::max(limits.pages, static_cast<std::uint32_t>(least));
  known_engine device(limits);
  const step_time_table times = measure(device);
  CHECK(device.in_bounds);
  REQUIRE(times.tokens.size() >= 2);
  CHECK(times.prefill_ms.size() == times.tokens.size());
  CHECK(times.decode_ms.size() == times.tokens.size());
  CHECK(times.nanoseconds({.decodes = 1}) == Approx(6.3e6));
  CHECK(times.nanoseconds({.prompt_tokens = 5000}) > times.nanoseconds({.prompt_tokens = 1}));
}

TEST_CASE("a profile keeps a size that is slower than the next, and counts short interruptions") {
  known_engine device(roomy);
  device.adjust = [calls = 0](std::size_t tokens) mutable -> duration {
    if (tokens == 100)
      return ++calls % 3 == 0 ? 30ms : 0ms;
    return tokens == 3 || tokens == 7 ? 4ms : 0ms;
  };
  const step_time_table times = measure(device);
  CHECK(times.nanoseconds({.decodes = 3}) == Approx(12.9e6));
  CHECK(times.nanoseconds({.decodes = 4}) == Approx(10.2e6));
  CHECK(times.nanoseconds({.decodes = 7}) == Approx(18.1e6));
  CHECK(times.prefill_ms.back() == Approx(105.3 + 10).margin(2));
}

/// A node whose steps take 10 ms alone. It adds 3 ms to a request, a gap of 200 us before a step,
/// and within the step `slower` and 50 us for each token that it draws.
served_load serve_with_overhead(const workload& load, duration slower) {
  const trace_request& shape = load.requests.front();
  served_load served{.requests = {{.sent = shape.arrival}}};
  instant now(shape.arrival + 3ms);
  constexpr int prompt_steps = 2;
  for (int index = 1; index < prompt_steps + shape.output_tokens; ++index) {
    const int draws = index >= prompt_steps ? static_cast<int>(load.requests.size()) : 0;
    const instant start = now + 200us;
    now = start + 10ms + slower + draws * 50us;
    served.steps.push_back(
        {static_cast<std::size_t>(draws), index <= prompt_steps, start, now, 10ms});
    if (draws > 0)
      served.requests.front().chunks.push_back({now.time_since_epoch(), 1});
  }
  served.requests.front().ended = now.time_since_epoch();
  return served;
}

TEST_CASE("a node's overhead is told apart by request, step and token, though one round was slow") {
  const node_overhead found = measure_overhead(roomy, [](const workload& load) {
    return serve_with_overhead(load, load.seed == 1 ? 9ms : 300us);
  });
  CHECK(found.request_ms == Approx(3));
  CHECK(found.step_ms == Approx(0.5));
  CHECK(found.token_ms == Approx(0.05));
}

TEST_CASE("the gap between steps counts even if they ran faster in the node than alone") {
  engine_limits limits = roomy;
  limits.batch_size = GENERATE(1U, 24U);
  const node_overhead found = measure_overhead(
      limits, [](const workload& load) { return serve_with_overhead(load, -2ms); });
  CHECK(found == node_overhead{0, found.step_ms, 0});
  CHECK(found.step_ms == Approx(0.2));
}

} // namespace
} // namespace troupe::cli
