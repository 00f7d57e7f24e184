#include "config/options.hpp"
#include "model/json_settings.hpp"
#include "model/simulated/simulated_engine.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

namespace json = boost::json;

constexpr double longest_step_ms = 3'600'000;

void require_known_keys(const json_settings& object, const std::string& place,
                        const std::vector<std::string>& known) {
  for (const auto& entry : object.values())
    if (const std::string_view key = entry.key(); std::ranges::find(known, key) == known.end())
      throw std::runtime_error(fmt::format("{}: unknown key {}.{}", place,
                                           serialize(json::string(key)), suggest(key, known)));
}

json_settings read_section(const json_settings& parent, const std::string& place,
                           std::string_view key, const std::vector<std::string>& known) {
  json_settings section = parent.section(key);
  require_known_keys(section, fmt::format("{}, {}", place, key), known);
  return section;
}

std::optional<std::uint32_t> read_count(const json_settings& object, std::string_view key) {
  return object.find(key) != nullptr ? std::optional(object.count(key)) : std::nullopt;
}

std::optional<std::uint64_t> read_bytes(const json_settings& object, std::string_view key,
                                        double least) {
  if (object.find(key) == nullptr)
    return std::nullopt;
  const double bytes = object.number(key);
  if (bytes < least || bytes > 1e18 || bytes != std::floor(bytes))
    object.refuse(key, fmt::format("must be a whole number of bytes from {} to 1e18", least));
  return static_cast<std::uint64_t>(bytes);
}

std::vector<double> read_numbers(const json_settings& table, std::string_view key, double most) {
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

step_time_table read_step_time(const json_settings& table) {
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
  const double mixed_factor = table.number("mixed_factor", 1);
  if (mixed_factor <= 0 || mixed_factor > 1000)
    table.refuse("mixed_factor", "must be above 0 and at most 1000");
  return {tokens, read_times("prefill_ms"), read_times("decode_ms"), mixed_factor};
}

simulated_pool read_pool(const json_settings& object, const std::string& place) {
  require_known_keys(object, place,
                     {"step_time", "max_batch_size", "max_batch_tokens", "page_tokens",
                      "memory_bytes",
                      // These say nothing of one device.
                      "name", "count", "role", "scheduler", "max_preemptions"});
  if (object.find("step_time") == nullptr)
    object.refuse("step_time", "");
  simulated_pool pool{
      .step_time = read_step_time(read_section(
          object, place, "step_time", {"tokens", "prefill_ms", "decode_ms", "mixed_factor"})),
      .max_batch_size = read_count(object, "max_batch_size"),
      .max_batch_tokens = read_count(object, "max_batch_tokens"),
      .memory_bytes = read_bytes(object, "memory_bytes", 1)};
  pool.page_tokens = object.count("page_tokens", pool.page_tokens);
  return pool;
}

simulated_pool read_scenario(const json_settings& scenario, const std::string& file) {
  require_known_keys(scenario, file, {"pools", "model", "balancer", "dispatcher", "link"});
  read_section(scenario, file, "balancer", {"policy", "prefill_queue_tokens"});
  read_section(scenario, file, "dispatcher", {"max_latency", "max_queue"});
  read_section(scenario, file, "link", {"bytes_per_s"});

  const json::value* list = scenario.find("pools");
  if (list == nullptr || !list->is_array() || list->get_array().empty() ||
      !std::ranges::all_of(list->get_array(), &json::value::is_object))
    scenario.refuse("pools", "must be a list of one or more objects");
  std::vector<simulated_pool> pools;
  for (const json::value& entry : list->get_array()) {
    const std::string place = fmt::format("{}, pools[{}]", file, pools.size());
    pools.push_back(read_pool({entry.get_object(), place}, place));
  }

  simulated_pool pool = std::move(pools.front());
  const json_settings model =
      read_section(scenario, file, "model", {"name", "weight_bytes", "kv_bytes_per_token"});
  pool.weight_bytes = read_bytes(model, "weight_bytes", 0).value_or(0);
  pool.kv_bytes_per_token = read_bytes(model, "kv_bytes_per_token", 1);
  if (pool.memory_bytes && pool.weight_bytes >= *pool.memory_bytes)
    model.refuse("weight_bytes", fmt::format("leaves nothing of the first pool's memory_bytes ({})",
                                             *pool.memory_bytes));
  return pool;
}

} // namespace

simulated_pool read_simulated_pool(const std::filesystem::path& file) {
  const json_settings top = json_settings::read(file);
  // A scenario whose `pools` is misspelt must still be told so.
  const bool is_scenario =
      top.find("step_time") == nullptr && std::ranges::any_of(top.values(), [](const auto& entry) {
        return entry.key() == "model" || entry.value().is_array() || entry.key() == "pools";
      });
  return is_scenario ? read_scenario(top, file) : read_pool(top, file);
}

} // namespace troupe
