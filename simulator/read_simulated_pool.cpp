#include "base/files.hpp"
#include "config/options.hpp"
#include "config/repeated_key.hpp"
#include "simulator/scenario_file.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr double longest_step_ms = 3'600'000;
constexpr double longest_overhead_ms = 60'000;
constexpr std::size_t longest_list = 1000;

void require_known_keys(const json_fields& object, const std::vector<std::string>& known) {
  for (const auto& entry : object.values())
    if (const std::string_view key = entry.key(); std::ranges::find(known, key) == known.end())
      throw std::runtime_error(fmt::format("{}: unknown key {}.{}", object.origin(),
                                           serialize(json::string(key)), suggest(key, known)));
}

json_fields read_section(const json_fields& parent, std::string_view key,
                         const std::vector<std::string>& known) {
  json_fields section = parent.object(key);
  require_known_keys(section, known);
  return section;
}

std::optional<std::uint32_t> read_count(const json_fields& object, std::string_view key) {
  return object.find(key) != nullptr ? std::optional(object.count(key)) : std::nullopt;
}

std::optional<std::uint64_t> read_bytes(const json_fields& object, std::string_view key,
                                        double least) {
  if (object.find(key) == nullptr)
    return std::nullopt;
  const double bytes = object.real(key);
  if (bytes < least || bytes > 1e18 || bytes != std::floor(bytes))
    object.refuse(key, fmt::format("must be a whole number of bytes from {} to 1e18", least));
  return static_cast<std::uint64_t>(bytes);
}

std::vector<double> read_numbers(const json_fields& table, std::string_view key, double most) {
  const json::value* list = table.find(key);
  const auto in_range = [most](const json::value& item) {
    return item.is_number() && item.to_number<double>() >= 0 && item.to_number<double>() <= most;
  };
  if (list == nullptr || !list->is_array() || !std::ranges::all_of(list->get_array(), in_range))
    table.refuse(key, fmt::format("must be a list of numbers from 0 to {}", most));
  std::vector<double> numbers;
  for (const json::value& item : list->get_array())
    numbers.push_back(item.to_number<double>());
  return numbers;
}

step_time_table read_step_time(const json_fields& table) {
  const std::vector<double> tokens = read_numbers(table, "tokens", 1e9);
  if (tokens.size() < 2 ||
      std::ranges::adjacent_find(tokens, std::greater_equal<>()) != tokens.end())
    table.refuse("tokens", "must hold two or more numbers, each above the one before");
  const auto read_times = [&](std::string_view key) {
    std::vector<double> times = read_numbers(table, key, longest_step_ms);
    if (times.size() != tokens.size())
      table.refuse(key, fmt::format("must hold {} times, one for each of tokens", tokens.size()));
    return times;
  };
  const double mixed_factor = table.real("mixed_factor", 1);
  if (mixed_factor <= 0 || mixed_factor > 1000)
    table.refuse("mixed_factor", "must be above 0 and at most 1000");
  const auto read_extra = [&](const char* key) { return table.real(key, 0, 0, longest_step_ms); };
  return {.tokens = tokens,
          .prefill_ms = read_times("prefill_ms"),
          .decode_ms = read_times("decode_ms"),
          .mixed_factor = mixed_factor,
          .mixed_decode_ms = read_extra("mixed_decode_ms"),
          .prefill_position_ms = read_extra("prefill_position_ms"),
          .decode_position_ms = read_extra("decode_position_ms"),
          .logits_ms =
              table.find("logits_ms") != nullptr ? read_times("logits_ms") : std::vector<double>()};
}

node_overhead read_overhead(const json_fields& pool) {
  const json_fields keys = read_section(pool, "overhead", {"request_ms", "step_ms", "token_ms"});
  const auto read_time = [&](const char* key) { return keys.real(key, 0, 0, longest_overhead_ms); };
  return {read_time("request_ms"), read_time("step_ms"), read_time("token_ms")};
}

simulated_pool read_pool(const json_fields& object) {
  require_known_keys(object,
                     {"step_time", "overhead", "max_batch_size", "max_batch_tokens", "page_tokens",
                      "memory_bytes",
                      // These say nothing of one device.
                      "name", "count", "cost", "role", "layers", "scheduler", "max_preemptions"});
  object.require("step_time");
  simulated_pool pool{.step_time = read_step_time(read_section(
                          object, "step_time",
                          {"tokens", "prefill_ms", "decode_ms", "mixed_factor", "mixed_decode_ms",
                           "prefill_position_ms", "decode_position_ms", "logits_ms"})),
                      .max_batch_size = read_count(object, "max_batch_size"),
                      .max_batch_tokens = read_count(object, "max_batch_tokens"),
                      .memory_bytes = read_bytes(object, "memory_bytes", 1),
                      .overhead = read_overhead(object)};
  pool.page_tokens = object.count("page_tokens", pool.page_tokens);
  return pool;
}

void read_sequence_bytes(const json_fields& model, simulated_pool& device) {
  device.window_bytes_per_token = read_bytes(model, "window_bytes_per_token", 1).value_or(0);
  device.state_bytes = read_bytes(model, "state_bytes", 1).value_or(0);
  if (device.window_bytes_per_token > 0)
    device.window = model.count("window");
  else if (model.find("window") != nullptr)
    model.require("window_bytes_per_token");
  const bool has_others = device.window > 0 || device.state_bytes > 0;
  if (has_others)
    model.require("kv_bytes_per_token");
  device.kv_bytes_per_token = read_bytes(model, "kv_bytes_per_token", has_others ? 0 : 1);
}

/// Reads a number for each layer, or nothing if the key is absent.
std::vector<double> read_layer_list(const json_fields& model, std::string_view key) {
  if (model.find(key) == nullptr)
    return {};
  std::vector<double> numbers = read_numbers(model, key, 1e18);
  if (const std::uint32_t layers = model.count("layers"); numbers.size() != layers)
    model.refuse(key, fmt::format("must hold {} numbers, one for each layer", layers));
  return numbers;
}

void read_weights(const json_fields& model, simulated_pool& device) {
  device.layer_bytes = read_layer_list(model, "layer_bytes");
  const double sum = std::accumulate(device.layer_bytes.begin(), device.layer_bytes.end(), 0.0);
  if (sum > 1e18)
    model.refuse("layer_bytes", "must add up to at most 1e18");
  device.weight_bytes =
      read_bytes(model, "weight_bytes", 0).value_or(static_cast<std::uint64_t>(sum));
  // The first and the last layer both count tied embeddings, which the whole model holds once.
  const auto whole = static_cast<double>(device.weight_bytes);
  if (!device.layer_bytes.empty() && (sum < 0.9 * whole || sum > 2 * whole))
    model.refuse("layer_bytes",
                 fmt::format("must add up to between 0.9 and 2 times weight_bytes ({}), not {:.0f}",
                             device.weight_bytes, sum));
}

layer_table read_layer_table(const json_fields& model) {
  const std::vector<double> work = read_layer_list(model, "layer_work");
  const std::vector<double> expert_work = read_layer_list(model, "expert_work");
  const bool has_cuts = model.find("cuts") != nullptr;
  if (expert_work.empty() && model.find("chosen_share") != nullptr)
    model.require("expert_work");
  if (work.empty() && expert_work.empty() && !has_cuts)
    return {};
  const auto layers = static_cast<std::uint32_t>(model.real("layers", {}, 1, most_scenario_layers));
  layer_table table{std::vector(layers, layer_facts{.can_begin = !has_cuts})};
  for (std::size_t layer = 0; layer < work.size(); ++layer) {
    if (work[layer] < 1e-6)
      model.refuse("layer_work", "must hold numbers of at least 1e-6");
    table.layers[layer].work = static_cast<float>(work[layer]);
  }
  for (std::size_t layer = 0; layer < expert_work.size(); ++layer) {
    layer_facts& facts = table.layers[layer];
    facts.expert_work = static_cast<float>(expert_work[layer]);
    if (facts.expert_work > facts.work)
      model.refuse("expert_work", "must not be above layer_work in any layer");
  }
  if (!expert_work.empty())
    table.chosen_share = static_cast<float>(model.real("chosen_share", {}, 1e-6, 1));
  for (const double cut : has_cuts ? read_numbers(model, "cuts", layers) : std::vector<double>()) {
    if (cut != std::floor(cut))
      model.refuse("cuts", "must hold whole numbers");
    if (cut < layers)
      table.layers[static_cast<std::size_t>(cut)].can_begin = true;
  }
  return table;
}

double read_logits_work(const json_fields& model, const layer_table& table) {
  if (model.find("logits_work") == nullptr)
    return 0;
  model.require("layer_work");
  const double work = model.real("logits_work", {}, 0, 1e18);
  if (work >= table.layers.back().work)
    model.refuse("logits_work", "must be below the last number of layer_work, which includes it");
  return work;
}

scenario_file read_sections(const json_fields& top) {
  require_known_keys(top, {"pools", "model", "balancer", "dispatcher", "link", "faults"});
  read_section(top, "balancer", {"policy", "prefill_queue_tokens"});
  read_section(top, "dispatcher", {"max_latency", "max_queue", "request_timeout"});
  const json_fields link = read_section(top, "link", {"bytes_per_s", "delay"});
  const json_fields model =
      read_section(top, "model",
                   {"name", "weight_bytes", "kv_bytes_per_token", "layers", "activation_bytes",
                    "window", "window_bytes_per_token", "state_bytes", "layer_bytes", "layer_work",
                    "expert_work", "chosen_share", "cuts", "logits_work"});

  scenario_file read{.top = top, .faults = top.objects("faults", longest_list)};
  for (const json_fields& fault : read.faults)
    require_known_keys(fault, {"kind", "at", "every", "node", "duration", "factor"});
  for (const json_fields& keys : top.objects("pools", longest_list)) {
    simulated_pool device = read_pool(keys);
    read_weights(model, device);
    read_sequence_bytes(model, device);
    device.table = read_layer_table(model);
    device.logits_work = read_logits_work(model, device.table);
    if (const json::value* rate = link.find("bytes_per_s");
        rate != nullptr && rate->is_number() && rate->to_number<double>() >= 1)
      device.transfer_bytes_per_s = rate->to_number<double>();
    if (keys.find("layers") == nullptr &&
        device.weight_bytes >= device.memory_bytes.value_or(UINT64_MAX))
      model.refuse(model.find("weight_bytes") != nullptr ? "weight_bytes" : "layer_bytes",
                   fmt::format("leaves nothing of the memory_bytes of pools[{}] ({})",
                               read.pools.size(), *device.memory_bytes));
    read.pools.push_back({keys, std::move(device)});
  }
  if (read.pools.empty())
    top.refuse("pools", "must be a list of one or more objects");
  return read;
}

} // namespace

scenario_file read_scenario_file(const std::filesystem::path& file) {
  const json_fields top = json_fields::read(file);
  if (const auto repeated = find_repeated_key(read_file(file)))
    throw std::runtime_error(fmt::format("{}: the key {} is given twice; keep one", file.string(),
                                         serialize(json::string(*repeated))));
  // A scenario whose `pools` is misspelt must still be told so.
  const bool is_scenario =
      top.find("step_time") == nullptr && std::ranges::any_of(top.values(), [](const auto& entry) {
        return entry.key() == "model" || entry.value().is_array() || entry.key() == "pools";
      });
  if (is_scenario)
    return read_sections(top);
  return {.top = json_fields::of_file(file), .pools = {{top, read_pool(top)}}};
}

simulated_pool read_simulated_pool(const std::filesystem::path& file) {
  return read_scenario_file(file).pools.front().device;
}

} // namespace troupe
