#include "simulator/gap_histogram.hpp"
#include "simulator/simulation.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace std::chrono_literals;

namespace {

/// A prompt takes 1 ms a token, a decode step takes 10 ms, and each machine holds 1000 tokens.
scenario machines(std::uint32_t count, scheduler_kind scheduler = scheduler_kind::fifo) {
  return {"m",
          {{.count = count,
            .scheduling = {scheduler},
            .device = {.step_time = {{1, 101}, {1, 101}, {10, 10}},
                       .page_tokens = 1,
                       .memory_bytes = 1000,
                       .kv_bytes_per_token = 1}}},
          {balancer_kind::least_tokens}};
}

using trace = std::vector<cli::trace_request>;

/// One reply of 3 s, whose machine meets `kind` after 1 s.
simulation_result reply_under(fault_kind kind, duration length, std::uint32_t count = 2) {
  scenario cluster = machines(count);
  cluster.faults = {{.kind = kind, .at = 1005ms, .node = 0, .length = length, .factor = 3}};
  simulation_result result = simulate(cluster, trace{{0, 0s, 10, 300}});
  REQUIRE(result.faults.size() == 1);
  CHECK(result.faults[0].met_work);
  return result;
}

} // namespace

TEST_CASE("requests that queue on one machine take the times that its table gives") {
  const simulation_result result =
      simulate(machines(1), trace{{0, 1ns, 100, 3}, {1, 50ms, 20, 2}, {2, 1s, 7, 1}});
  CHECK(result.requests[0].first_token == 100ms);
  CHECK(result.requests[0].whole == 120ms);
  CHECK(result.requests[0].longest_gap == 10ms);
  CHECK(result.requests[1].first_token == 90ms + 1ns);
  CHECK(result.requests[2].whole == 7ms);
  CHECK(result.end == 1007ms);
  CHECK(result.instances.at(0).busy == 157ms);
  CHECK(result.instances.at(0).served == 3);
  CHECK(result.gap_percentiles == std::vector<duration>(101, 10ms));
}

TEST_CASE("a link adds its delay each way, and the time that the prompt takes to cross") {
  scenario cluster = machines(2);
  cluster.link.delay = 5ms;
  const trace requests{{0, 0s, 900, 3}};
  CHECK(simulate(cluster, requests).requests[0].whole == 930ms);
  cluster.link.bytes_per_s = 36e3; // A token is four bytes, so they take 100 ms.
  const duration slower = simulate(cluster, requests).requests[0].whole;
  CHECK(slower > 1030ms);
  CHECK(slower < 1050ms);
  cluster.link.delay = 10s;
  CHECK_THROWS_WITH(simulate(cluster, requests), mentions("link is too slow"));
}

TEST_CASE("a request is refused if it could never fit, and shed if it waits too long or too far") {
  scenario cluster = machines(1);
  cluster.admission.max_queue = 2;
  cluster.admission.max_latency = 1s;
  const auto requests =
      simulate(cluster, trace{{0, 0s, 500, 501}, {1, 0s, 500, 500}, {2, 0s, 5, 5}, {3, 0s, 5, 5}})
          .requests;
  CHECK(requests[0].outcome == simulated_outcome::refused);
  CHECK(requests[1].outcome == simulated_outcome::served);
  CHECK(requests[2].outcome == simulated_outcome::shed);
  CHECK(requests[2].whole == 1s);
  CHECK(requests[3].outcome == simulated_outcome::shed);
  CHECK(requests[3].whole == 0s);
}

TEST_CASE("each kind of fault costs a reply what it should") {
  // By then it has 100 tokens, so a replay reads 110.
  CHECK(reply_under(fault_kind::crash, {}).requests[0].longest_gap == 5ms + 110ms);
  CHECK(reply_under(fault_kind::slow_down, 300ms).requests[0].whole == 3s + 200ms);
  CHECK(reply_under(fault_kind::freeze, 1s).requests[0].whole == 3s + 995ms);
  const simulated_request cut = reply_under(fault_kind::partition, 1s).requests[0];
  CHECK(cut.longest_gap == 1005ms);
  CHECK(cut.whole == 3s);
  for (const fault_kind kind : {fault_kind::freeze, fault_kind::partition}) {
    const simulation_result moved = reply_under(kind, 1h);
    CHECK(moved.requests[0].tokens == 300);
    CHECK(moved.instances[1].served == 1);
  }
  CHECK(reply_under(fault_kind::restart, 20s, 1).requests[0].tokens == 300);
  const simulated_request lost = reply_under(fault_kind::crash, {}, 1).requests[0];
  CHECK(lost.outcome == simulated_outcome::failed);
  CHECK(lost.whole == 1s + 10min);
}

TEST_CASE("keys and values take their time on the link, after the first token") {
  scenario cluster = machines(1, scheduler_kind::splitwise);
  cluster.pools[0].device.memory_bytes = 1e12;
  cluster.pools[0].device.kv_bytes_per_token = 1e9;
  cluster.pools.push_back(cluster.pools[0]);
  cluster.pools[0].scheduling.role = instance_role::prefill;
  cluster.pools[1].scheduling.role = instance_role::decode;
  cluster.admission.balancer = balancer_kind::mixed_pool;
  cluster.link.bytes_per_s = 2e12;
  const simulation_result result = simulate(cluster, trace{{0, 0s, 100, 3}});
  CHECK(to_seconds(*result.requests[0].first_token) == Approx(0.100));
  CHECK(to_seconds(result.requests[0].whole) == Approx(0.100 + 0.050 + 0.020));
  CHECK(result.instances[0].busy == 100ms);
  CHECK(result.instances[1].busy == 20ms);
  CHECK(result.instances[1].transfers == 1);
}

TEST_CASE("spans share a request's time, and its activations take theirs on the link") {
  scenario cluster = machines(1, scheduler_kind::chunked);
  cluster.model_layers = 4;
  cluster.pools.push_back(cluster.pools[0]);
  cluster.pools[0].layers = {0, 1};
  cluster.pools[1].layers = {1, 4};
  const trace requests{{0, 0s, 100, 3}};
  const simulation_result result = simulate(cluster, requests);
  CHECK(result.requests[0].whole == 120ms);
  CHECK(result.instances[0].busy == 30ms);
  CHECK(result.instances[1].busy == 90ms);

  // The prompt takes 10 s to cross, which is no silence, and the stages compute meanwhile.
  cluster.link.bytes_per_s = 1e7;
  cluster.activation_bytes = 1e6;
  CHECK(to_seconds(simulate(cluster, requests).requests[0].whole) ==
        Approx(0.020 + 102 * 0.1).margin(0.04));

  cluster.pools[1].device.memory_bytes = 100;
  CHECK(simulate(cluster, requests).requests[0].outcome == simulated_outcome::refused);
  cluster.pools[1].layers = {2, 4};
  CHECK(simulate(cluster, requests).shortage == "No instance serves layers 1:2.");
}

TEST_CASE("nodes choose their own layers, and one moves when the last holder of some dies") {
  scenario cluster = machines(3, scheduler_kind::chunked);
  cluster.model_layers = 4;
  cluster.pools[0].span_limits = {2, 3, 4, 4};
  const trace requests{{0, 0s, 100, 300}};
  const simulation_result calm = simulate(cluster, requests);
  CHECK(calm.requests[0].whole == 100ms + 299 * 10ms);
  std::size_t moves = 0;
  for (std::uint32_t node = 0; node < 3; ++node) {
    cluster.faults = {{.kind = fault_kind::crash, .at = 1s, .node = node}};
    const simulated_request reply = simulate(cluster, requests).requests[0];
    CHECK(reply.tokens == 300);
    moves += reply.longest_gap > 5s ? 1 : 0;
  }
  CHECK(moves == 1);
  cluster.pools[0].span_limits = {1, 2, 3, 4};
  CHECK_THAT(simulate(cluster, requests).shortage, mentions("No instance serves layers"));
}

TEST_CASE("years without a request are passed over, random faults and all") {
  scenario cluster = machines(2);
  cluster.faults = {{.kind = fault_kind::slow_down, .every = 10s, .length = 1s}};
  const duration later = 100'000h + 1ns;
  const simulation_result result = simulate(cluster, trace{{0, 0s, 10, 2}, {1, later, 10, 2}});
  CHECK(result.end == later + 20ms);
}

TEST_CASE("the seed alone decides the random faults") {
  scenario cluster = machines(3, scheduler_kind::chunked);
  cluster.faults = {{.kind = fault_kind::restart, .every = 2s, .length = 1s}};
  trace requests;
  for (std::uint64_t id = 0; id < 100; ++id)
    requests.push_back({id, id * 100ms, 50, 50});
  const auto times_for = [&](std::uint64_t seed) {
    std::vector<duration> times;
    for (const simulated_request& each : simulate(cluster, requests, {seed}).requests)
      times.push_back(each.whole);
    return times;
  };
  CHECK((times_for(1) == times_for(1)));
  CHECK((times_for(1) != times_for(2)));
}

TEST_CASE("percentiles of gaps are within 1%") {
  gap_histogram gaps;
  CHECK(gaps.percentiles().empty());
  for (int i = 0; i <= 100'000; ++i)
    gaps.add(i * 1us);
  const std::vector<duration> found = gaps.percentiles();
  REQUIRE(found.size() == 101);
  for (int percent = 0; percent <= 100; ++percent)
    CHECK(to_seconds(found[percent]) == Approx(percent / 1e3).epsilon(0.01));
}
