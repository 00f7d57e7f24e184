#include "model/hub/hub.hpp"
#include "model/model_files.hpp"
#include "simulator/simulated_memory.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "text/model_card.hpp"

#include <cmath>
#include <set>

namespace troupe {
namespace {

duration time_of(const step_time_table& times, std::uint64_t prompt_tokens, std::uint64_t decodes) {
  return duration(
      std::llround(times.nanoseconds({.prompt_tokens = prompt_tokens, .decodes = decodes})));
}

using namespace std::chrono_literals;

constexpr const char* step_time =
    R"("step_time": {"tokens": [10, 20, 40], "prefill_ms": [30, 50, 70],
                                 "decode_ms": [12, 14, 24], "mixed_factor": 1.5})";

/// TABLE in the text stands for `step_time`.
simulated_pool read_text(std::string text) {
  if (const std::size_t place = text.find("TABLE"); place != std::string::npos)
    text.replace(place, 5, step_time);
  return read_simulated_pool(test::scratch_folder().write("pool.json", text));
}

const model_files& model() {
  static const model_files files =
      read_model(*open_model(test::data_folder() / "models/llama"), true);
  return files;
}

std::unique_ptr<engine> make(const std::string& text = "{TABLE}", engine_settings flags = {}) {
  return make_simulated_engine(read_text(text), model(), flags);
}

/// The tokens from `first` on, of a sequence whose prompt has five.
step_entry entry(const std::vector<token_id>& tokens, std::size_t first,
                 const sampling_options& sampling = {}) {
  return {.layers = {0, model().config.layer_count()},
          .position = static_cast<std::uint32_t>(first),
          .tokens = {tokens.begin() + static_cast<std::ptrdiff_t>(first), tokens.end()},
          .samples = true,
          .sampling = std::make_shared<sampling_options>(sampling),
          .prompt_tokens = 5};
}

std::vector<token_id> generate(const sampling_options& sampling,
                               std::vector<token_id> tokens = {7, 8, 9, 10, 11}) {
  const auto device = make();
  for (std::size_t first = 0; tokens.size() < 200; first = tokens.size() - 1)
    tokens.push_back(
        device->run({forward_pass{entry(tokens, first, sampling)}}).entries[0].tokens.at(0).token);
  return tokens;
}

TEST_CASE("step times join the table's points, and go on beyond its ends") {
  const step_time_table times = read_text("{TABLE}").step_time;
  CHECK(time_of(times, 20, 0) == 50ms);
  CHECK(time_of(times, 15, 0) == 40ms);
  CHECK(time_of(times, 1, 0) == 12ms);
  CHECK(time_of(times, 100, 0) == 130ms);
  CHECK(time_of(times, 0, 1) == 10200us);
  CHECK(time_of(times, 0, 30) == 19ms);
  CHECK(time_of(times, 25, 5) == 90ms);
  CHECK(time_of(step_time_table{{10, 20}, {1, 100}, {1, 100}}, 1, 0) == 1ns);
}

TEST_CASE("a step is timed by the kinds of work in it") {
  const auto device = make();
  const step_entry prompt = entry({1, 2, 3, 4, 5}, 0);
  const step_entry end_of_prompt = entry({1, 2, 3, 4, 5}, 4);
  const step_entry decode = entry({1, 2, 3, 4, 5, 6}, 5);
  const step_entry replay = entry({1, 2, 3, 4, 5, 6, 7, 8}, 5);
  CHECK(device->run({forward_pass{prompt, prompt}}).time == 30ms);
  CHECK(device->run({forward_pass{end_of_prompt}}).time == 12ms);
  CHECK(device->run({forward_pass{decode, decode}}).time == 10400us);
  CHECK(device->run({forward_pass{prompt, decode}}).time == 33ms);
  CHECK(device->run({forward_pass{replay}}).time == 16ms);
}

TEST_CASE("attention and the decodes of a mixed step add to the table's time") {
  const auto device = make(R"({"step_time": {
    "tokens": [1, 11], "prefill_ms": [100, 200], "decode_ms": [100, 300],
    "mixed_decode_ms": 10, "prefill_position_ms": 0.01, "decode_position_ms": 0.5}})");
  const step_entry prompt = entry({1, 2, 3, 4, 5}, 0);
  const step_entry end_of_prompt = entry({1, 2, 3, 4, 5}, 3);
  const step_entry early = entry({1, 2, 3, 4, 5, 6}, 5);
  const step_entry late = entry(std::vector<token_id>(41, 1), 40);
  CHECK(device->run({forward_pass{prompt}}).time == 140ms + (1 + 2 + 3 + 4) * 10us);
  CHECK(device->run({forward_pass{end_of_prompt}}).time == 110ms + (3 + 4) * 10us);
  CHECK(device->run({forward_pass{early, late}}).time == 120ms + (5 + 40) * 500us);
  CHECK(device->run({forward_pass{early, late, end_of_prompt}}).time ==
        130ms + 2 * 10ms + 22500us + 70us);
}

TEST_CASE("a replay goes on with the same text, which is printable") {
  const std::vector<token_id> whole = generate({.seed = 3});
  CHECK(generate({.seed = 3}, {whole.begin(), whole.begin() + 77}) == whole);
  CHECK(generate({.seed = 4}) != whole);
  CHECK(generate({.seed = 3, .choice = 1}) != whole);
  CHECK(generate({.seed = 3, .temperature = 0}) ==
        generate({.seed = 4, .choice = 1, .temperature = 0}));

  const std::set<token_id> written(whole.begin() + 5, whole.end());
  CHECK(written.size() > 50);
  for (const token_id token : written) {
    CHECK(!model().card->tokens.is_special(token));
    for (const unsigned char c : model().card->tokens.bytes(token))
      CHECK(std::isprint(c) != 0);
  }
}

TEST_CASE("known successors are scored, with distinct alternatives") {
  step_entry work = entry({1, 2, 3, 4, 5}, 0, {.log_probabilities = true, .top_logprobs = 3});
  work.successors = {2, 3, 4, 5};
  const std::vector<scored_token> made = make()->run({forward_pass{work}}).entries.at(0).tokens;
  REQUIRE(made.size() == 5);
  CHECK(made[3].token == 5);
  CHECK(made[4].log_probability < 0);
  REQUIRE(made[4].top_logprobs.size() == 3);
  CHECK(made[4].top_logprobs[0].token == made[4].token);
  CHECK(made[4].top_logprobs[1].token != made[4].token);
}

TEST_CASE("limits come from a scenario's first pool and its model, and flags win") {
  const std::string scenario = R"({
    "model": {"name": "m", "weight_bytes": 5e9, "kv_bytes_per_token": 1000000},
    "pools": [{"name": "a", "count": 4, "role": "mixed", "scheduler": "orca", "max_preemptions": 4,
               "memory_bytes": 5100000000, "page_tokens": 4, "max_batch_size": 8,
               "max_batch_tokens": 100, TABLE},
              {"step_time": {"tokens": [1, 2], "prefill_ms": [1, 1], "decode_ms": [1, 1]}}],
    "balancer": {"policy": "mixed-pool", "prefill_queue_tokens": 8192},
    "dispatcher": {"max_latency": "1h", "max_queue": 10}, "link": {"bytes_per_s": 1}})";
  const engine_limits plain = make(scenario)->limits();
  CHECK(plain.pages == 25);
  CHECK(plain.page_tokens == 4);
  CHECK(plain.context == 100);
  CHECK(plain.batch_size == 8);
  CHECK(plain.batch_tokens == 100);

  const engine_limits flagged = make(scenario, {200'000'000, 64, 3, 50})->limits();
  CHECK(flagged.pages == 50);
  CHECK(flagged.context == 64);
  CHECK(flagged.batch_size == 3);
  CHECK(flagged.batch_tokens == 50);

  CHECK_THROWS_WITH(make(scenario, {.max_context = 101}), mentions("see memory_bytes"));
  CHECK_THROWS_WITH(make(scenario, {.kv_memory = 1000}), mentions("see --kv-memory"));
  CHECK_THROWS_WITH(make(scenario, {.max_context = 1 << 30}), mentions("the model's limit"));
}

TEST_CASE("a span takes its share of the time and memory, and the last one draws the same token") {
  const std::uint32_t layers = model().config.layer_count();
  const std::string scenario = R"({"model": {"weight_bytes": 6000, "kv_bytes_per_token": 60},
                                   "pools": [{"memory_bytes": 9000, "page_tokens": 1, TABLE}]})";
  const auto first = make(scenario, {.layers = layer_range{0, 1}});
  const auto rest = make(scenario, {.layers = layer_range{1, layers}});
  CHECK(first->limits().pages == (9000 - 6000 / layers) / (60 / layers));

  step_entry work = entry({1, 2, 3, 4, 5}, 0);
  const step_result whole = make(scenario)->run({forward_pass{work}});
  work.layers = {0, 1};
  const step_result begun = first->run({forward_pass{work}});
  CHECK(begun.entries.at(0).tokens.empty());
  CHECK(begun.entries.at(0).activations.size() == 5UL * model().config.width);
  CHECK(to_seconds(begun.time) == Approx(to_seconds(whole.time) / layers));
  step_entry later = work;
  later.layers = {1, layers};
  CHECK(rest->run({forward_pass{later}}).entries.at(0).tokens.at(0).token ==
        whole.entries[0].tokens[0].token);
  CHECK(make(scenario)->run({forward_pass{work, later}}).time == whole.time);

  CHECK_THROWS_WITH(make(scenario, {.max_memory = 6000}), mentions("nothing of --max-memory"));
}

TEST_CASE("automatic placement leaves room for 2,048 tokens, or a tenth of the weights") {
  simulated_pool pool{.memory_bytes = 44'000, .weight_bytes = 100'000, .kv_bytes_per_token = 10};
  CHECK(simulated_memory(pool, 10).span_limits().at(0) == 3);
  pool = {.memory_bytes = 440'000, .weight_bytes = 1'000'000, .kv_bytes_per_token = 10};
  CHECK(simulated_memory(pool, 10).span_limits().at(0) == 4);
  pool.memory_bytes = 439'000;
  CHECK(simulated_memory(pool, 10).span_limits().at(0) == 3);
}

TEST_CASE("a scenario's windows and states take pages, and a window spares attention") {
  const auto device = make(R"({
    "model": {"kv_bytes_per_token": 100, "window": 8, "window_bytes_per_token": 300,
              "state_bytes": 3900},
    "pools": [{"memory_bytes": 20000, "page_tokens": 4, "max_batch_tokens": 4, "step_time": {
      "tokens": [1, 2], "prefill_ms": [1, 2], "decode_ms": [1, 2], "decode_position_ms": 1}}]})");
  CHECK(device->limits().groups == page_groups{1, 3, 8, 10});
  // Of 50 pages, two states take 20, and the window and a step take 12.
  CHECK(device->limits().context == 18 * 4);
  CHECK(device->run({forward_pass{entry(std::vector<token_id>(41, 1), 40)}}).time ==
        1ms + (40ms + 3 * 8ms) / 4);
}

TEST_CASE("a simulated device has a real model's page groups and cuts, unless its file has sizes") {
  const auto read = [](const char* name) {
    return read_model(*open_model(test::data_folder() / "models" / name), true);
  };
  const auto groups_of = [&](const char* name, layer_range layers, const char* text = "{TABLE}") {
    return make_simulated_engine(read_text(text), read(name), {.layers = layers})->limits().groups;
  };
  CHECK(groups_of("gpt_oss", {0, 3}) == page_groups{1, 2, 24, 0});
  CHECK(groups_of("qwen3_5", {0, 5}) == page_groups{1, 0, 0, 6});
  CHECK(groups_of("qwen3_5", {0, 2}) == page_groups{0, 0, 0, 1});
  CHECK(groups_of("gpt_oss", {0, 4},
                  R"({"model": {"kv_bytes_per_token": 8}, "pools": [{TABLE}]})") == page_groups{});
  const simulated_memory shared(read_text("{TABLE}"), read("gemma4"), {});
  CHECK(shared.span_limits() == std::vector<std::uint32_t>{7, 7, 7, 3, 4, 5, 6});
}

TEST_CASE("a scenario's lists give a span its bytes, its work and its cuts") {
  const simulated_pool pool = read_text(R"({
    "model": {"layers": 4, "weight_bytes": 5e6, "kv_bytes_per_token": 4, "cuts": [1, 3],
              "layer_bytes": [3e6, 1e6, 1e6, 2e6], "layer_work": [1, 1, 1, 5],
              "expert_work": [0, 0.5, 0.5, 0.5], "chosen_share": 0.25},
    "pools": [{"memory_bytes": 5.4e6, "page_tokens": 1, TABLE}]})");
  CHECK(simulated_memory(pool, 4).span_limits() == std::vector<std::uint32_t>{1, 4, 2, 4});
  model_card card = *model().card;
  card.layers = 4;
  CHECK(make_simulated_engine(pool, card)->limits().pages == 100'000);
  const auto last = make_simulated_engine(pool, card, layer_range{3, 4});
  CHECK(last->limits().pages == 3'400'000);
  CHECK(last->limits().layer_table.experts({3, 4}).reads(1000) == Approx(1.3));
  step_entry work = entry({1, 2, 3, 4, 5}, 0);
  work.layers = {3, 4};
  CHECK(last->run({forward_pass{work}}).time == 20'000us * 5 / 8);
}

TEST_CASE("a model weighs the sum of its layers, unless the scenario says otherwise") {
  const simulated_memory memory(
      read_text(R"({"model": {"layers": 2, "layer_bytes": [30, 10]}, "pools": [{TABLE}]})"), 2);
  CHECK(memory.weight_bytes({0, 2}) == 40);
  CHECK(memory.weight_bytes({1, 2}) == 10);
}

TEST_CASE("a simulated device refuses lists for another number of layers than its model's") {
  const std::string list = GENERATE("layer_bytes", "layer_work", "cuts");
  CHECK_THROWS_WITH(make(R"({"pools": [{TABLE}], "model": {"layers": 1, ")" + list + R"(": [1]}})"),
                    mentions("describes 1 layers") && mentions(list));
}

TEST_CASE("keys and values move at the speed of the scenario's link") {
  CHECK(make()->limits().transfer_seconds == 0);
  CHECK(make(R"({"model": {"kv_bytes_per_token": 500}, "link": {"bytes_per_s": 1e6},
                 "pools": [{TABLE}]})")
            ->limits()
            .transfer_seconds == Approx(500e-6));
}

TEST_CASE("a huge pool has no more pages than a full batch can fill") {
  const engine_limits limits =
      make(R"({"memory_bytes": 1e18, "page_tokens": 1, "max_batch_size": 4, TABLE})")->limits();
  CHECK(limits.pages == 4 * model().config.context);
}

TEST_CASE("a simulated device leaves the overhead to the real node around it") {
  const std::string text = R"({"overhead": {"request_ms": 1, "step_ms": 2, "token_ms": 3}, TABLE})";
  CHECK(read_text(text).overhead == node_overhead{1, 2, 3});
  const step work{forward_pass{entry({7, 8, 9, 10, 11}, 0)}};
  CHECK(make(text)->run(work).time == make()->run(work).time);
}

TEST_CASE("the sample pool has the speeds that its name claims") {
  const step_time_table times =
      read_simulated_pool(test::data_folder() / "../../config/simulated.json").step_time;
  CHECK(1s / time_of(times, 0, 1) == 50);
  CHECK(64s / time_of(times, 0, 64) == 2000);
}

TEST_CASE("a faulty file is refused by the name of its key") {
  const auto [text, complaint] = GENERATE(table<std::string, std::string>({
      {"[]", "must hold a JSON object"},
      {"{}", "step_time is missing"},
      {R"({"max_batch_sise": 1, TABLE})", "Did you mean max_batch_size?"},
      {R"({"step_times": {}})", "Did you mean step_time?"},
      {R"({"pool": [{TABLE}]})", "Did you mean pools?"},
      {R"({"pools": []})", "pools ([]) must be a list of one or more"},
      {R"({"pools": [{TABLE}, {"cuont": 1}]})", "pools[1]: unknown key \"cuont\""},
      {R"({"pools": [{TABLE}], "model": {"weights_bytes": 1}})", "Did you mean weight_bytes?"},
      {R"({"pools": [{"memory_bytes": 5, TABLE}], "model": {"weight_bytes": 5}})",
       "weight_bytes (5) leaves nothing"},
      {R"({"pools": [{TABLE}], "model": {"window": 8}})", "window_bytes_per_token is missing"},
      {R"({"pools": [{TABLE}], "model": {"state_bytes": 8}})", "kv_bytes_per_token is missing"},
      {R"({"pools": [{TABLE}], "model": {"layers": 2, "layer_bytes": [1]}})", "must hold 2"},
      {R"({"pools": [{TABLE}], "model": {"layers": 1, "layer_bytes": [1], "weight_bytes": 9}})",
       "times weight_bytes (9), not 1"},
      {R"({"pools": [{TABLE}], "model": {"layers": 1, "layer_bytes": [9], "weight_bytes": 4}})",
       "times weight_bytes (4), not 9"},
      {R"({"pools": [{"memory_bytes": 5, TABLE}], "model": {"layers": 1, "layer_bytes": [5]}})",
       "layer_bytes ([5]) leaves nothing"},
      {R"({"pools": [{TABLE}], "model": {"layers": 1, "layer_work": [0]}})", "at least 1e-6"},
      {R"({"pools": [{TABLE}], "model": {"layers": 1, "expert_work": [2]}})", "above layer_work"},
      {R"({"pools": [{TABLE}], "model": {"layers": 2, "cuts": [3]}})", "numbers from 0 to 2"},
      {R"({"pools": [{TABLE}], "model": {"logits_work": 1}})", "layer_work is missing"},
      {R"({"pools": [{TABLE}], "model": {"layers": 1, "layer_work": [2], "logits_work": 2}})",
       "must be below the last number of layer_work"},
      {R"({"overhead": {"steps_ms": 1}, TABLE})", "Did you mean step_ms?"},
      {R"({"overhead": {"step_ms": -1}, TABLE})", "step_ms (-1) must be"},
      {R"({"page_tokens": 0, TABLE})", "page_tokens (0) must be a whole number"},
      {R"({"memory_bytes": -1, TABLE})", "memory_bytes (-1) must be a whole number of bytes"},
      {R"({"step_time": {"tokens": [2, 2]}})", "tokens ([2,2]) must hold two or more"},
      {R"({"step_time": {"tokens": [1, 2], "prefill_ms": [1]}})", "prefill_ms ([1]) must hold 2"},
      {R"({"step_time": {"tokens": [1, 2], "prefill_ms": [1, -1]}})", "numbers from 0"},
      {R"({"step_time": {"tokens": [1, 2], "prefill_ms": [1, 1]}})", "decode_ms is missing"},
      {R"({"step_time": {"tokens": [1, 2], "prefill_ms": [1, 1], "decode_ms": [1, 1],
                         "decode_position_ms": -1}})",
       "decode_position_ms (-1) must be from 0"},
  }));
  CHECK_THROWS_WITH(read_text(text), mentions(complaint));
}

} // namespace
} // namespace troupe
