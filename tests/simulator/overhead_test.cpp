// What a scenario says beyond the time of the layers: logits, and a node's own overhead.

#include "simulator/simulation.hpp"
#include "tests/support/catch.hpp"

#include <vector>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

/// The layers take 1 ms a token, and each row of logits 4 ms. A step has up to 10 tokens.
scenario one_machine() {
  return {"m",
          {{.device = {.step_time = {.tokens = {1, 11},
                                     .prefill_ms = {5, 15},
                                     .decode_ms = {5, 55},
                                     .logits_ms = {4, 44}},
                       .max_batch_size = 10,
                       .max_batch_tokens = 10}}}};
}

simulation_result run(const scenario& cluster, int prompt_tokens, int output_tokens) {
  return simulate(cluster, std::vector<cli::trace_request>{{0, 1s, prompt_tokens, output_tokens}});
}

} // namespace

TEST_CASE("only the last piece of a prompt pays for logits") {
  CHECK(run(one_machine(), 30, 1).requests[0].first_token == 34ms);
}

TEST_CASE("a node's overhead is paid once for a request, and for each step and each drawn token") {
  scenario cluster = one_machine();
  cluster.pools[0].device.overhead = {.request_ms = 7, .step_ms = 0.5, .token_ms = 0.25};
  const simulated_request request = run(cluster, 30, 3).requests[0];
  CHECK(request.first_token == 7ms + 34ms + 3 * 500us + 250us);
  CHECK(request.whole == *request.first_token + 2 * 5750us);
}

TEST_CASE("the last span makes the logits, and shares the layers' time equally with the first") {
  scenario cluster = one_machine();
  cluster.model_layers = 2;
  cluster.pools[0].device.table.layers = {{.work = 1}, {.work = 5}};
  cluster.pools[0].device.logits_work = 4;
  cluster.pools.push_back(cluster.pools[0]);
  cluster.pools[0].layers = layer_range{0, 1};
  cluster.pools[1].layers = layer_range{1, 2};
  const simulation_result result = run(cluster, 10, 3);
  CHECK(result.instances[0].busy == 6ms);
  CHECK(result.instances[1].busy == 6ms + 3 * 4ms);
}
