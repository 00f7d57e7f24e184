#include "cli/simulate/read_scenario.hpp"

#include "config/options.hpp"
#include "model/simulated/scenario_file.hpp"

#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t most_nodes = 1000;
/// In the order of the enumeration.
constexpr std::array<std::string_view, 5> fault_names{"crash", "restart", "freeze", "slow-down",
                                                      "partition"};

/// Nothing if the key is absent. `parse` throws std::invalid_argument.
template <class Value>
std::optional<Value> read_text(const json_settings& object, std::string_view key,
                               Value (*parse)(std::string_view)) {
  if (object.find(key) == nullptr)
    return std::nullopt;
  try {
    return parse(object.text(key));
  } catch (const std::invalid_argument& error) {
    object.refuse(key, fmt::format("is not valid: {}", error.what()));
  }
}

std::optional<duration> read_time(const json_settings& object, std::string_view key, duration least,
                                  duration most = 10'000h) {
  if (const auto* value = object.find(key); value != nullptr && !value->is_string())
    object.refuse(key, "must be a time with its unit, such as \"2s\"");
  const std::optional<duration> time = read_text(object, key, parse_duration);
  if (time && *time < least)
    object.refuse(key, "must be at least " + format_duration(least));
  if (time && *time > most)
    object.refuse(key, "must be at most " + format_duration(most));
  return time;
}

double read_number(const json_settings& object, std::string_view key, double least, double most) {
  const double number = object.number(key);
  if (number < least || number > most)
    object.refuse(key, fmt::format("must be from {} to {}", least, most));
  return number;
}

std::string read_name(const json_settings& object, const std::string& fallback) {
  std::string name = object.text("name", fallback);
  if (name.empty() || std::ranges::any_of(name, [](unsigned char c) { return c < ' '; }))
    object.refuse("name", "must not be empty or hold control characters");
  return name;
}

fault_kind parse_fault_kind(std::string_view name) {
  const auto* found = std::ranges::find(fault_names, name);
  if (found == fault_names.end())
    throw std::invalid_argument("the kinds are crash, restart, freeze, slow-down and partition");
  return static_cast<fault_kind>(found - fault_names.begin());
}

scenario_pool read_pool(const scenario_file::pool& from, std::size_t index) {
  const json_settings& keys = from.keys;
  if (keys.text("role", "mixed") != "mixed")
    keys.refuse("role", "is not supported: every pool is \"mixed\", for prompts and replies alike");
  if (from.device.memory_bytes && !from.device.kv_bytes_per_token)
    keys.refuse("memory_bytes", "needs kv_bytes_per_token in the scenario's model");
  scenario_pool pool{.name = read_name(keys, fmt::format("pool {}", index)),
                     .count = keys.count("count", 1),
                     .device = from.device};
  if (keys.find("cost") != nullptr)
    pool.cost = read_number(keys, "cost", 0, 1e12);
  scheduling_settings& scheduling = pool.scheduling;
  scheduling.scheduler =
      read_text(keys, "scheduler", parse_scheduler).value_or(scheduling.scheduler);
  scheduling.max_preemptions = keys.count("max_preemptions", scheduling.max_preemptions);
  return pool;
}

admission_settings read_admission(const json_settings& balancer, const json_settings& dispatcher) {
  if (balancer.text("policy", "") == "mixed-pool")
    balancer.refuse("policy", "is not supported: prompts and replies cannot run on separate pools");
  if (balancer.find("prefill_queue_tokens") != nullptr)
    balancer.refuse("prefill_queue_tokens", "belongs to mixed-pool, which is not supported");
  admission_settings admission;
  admission.balancer = read_text(balancer, "policy", parse_balancer).value_or(admission.balancer);
  admission.max_queue = dispatcher.count("max_queue", admission.max_queue);
  admission.max_latency = read_time(dispatcher, "max_latency", 1us, duration::max());
  admission.request_timeout =
      read_time(dispatcher, "request_timeout", 1ms).value_or(admission.request_timeout);
  return admission;
}

scenario_link read_link(const json_settings& keys) {
  scenario_link link{.delay = read_time(keys, "delay", 0s, 1s).value_or(0s)};
  if (keys.find("bytes_per_s") != nullptr)
    link.bytes_per_s = read_number(keys, "bytes_per_s", 1e4, 1e18);
  return link;
}

fault read_fault(const json_settings& keys, std::uint32_t nodes) {
  const std::optional<fault_kind> kind = read_text(keys, "kind", parse_fault_kind);
  if (!kind)
    keys.refuse("kind", "");
  fault read{.kind = *kind, .at = read_time(keys, "at", 0s), .every = read_time(keys, "every", 1s)};
  if (read.at && read.every)
    keys.refuse("every", "cannot go with at: a fault comes either at one time or at random");
  if (!read.at && !read.every)
    keys.refuse("at or every", "");

  if (keys.find("node") != nullptr) {
    const double node = read_number(keys, "node", 0, nodes - 1);
    if (node != std::floor(node))
      keys.refuse("node", "must be a whole number");
    read.node = static_cast<std::uint32_t>(node);
  }

  const std::optional<duration> length = read_time(keys, "duration", 1us, 24h);
  if (length.has_value() == (read.kind == fault_kind::crash))
    keys.refuse("duration", "does not apply to a crash, which is for good; see restart");
  read.length = length.value_or(0s);

  if (read.kind == fault_kind::slow_down)
    read.factor = read_number(keys, "factor", 1, 1000);
  else if (keys.find("factor") != nullptr)
    keys.refuse("factor", "applies only to a slow-down");
  return read;
}

} // namespace

std::string_view name_of(fault_kind kind) {
  return fault_names.at(static_cast<std::size_t>(kind));
}

scenario read_scenario(const std::filesystem::path& file) {
  const scenario_file read = read_scenario_file(file);
  const json_settings& top = read.top;
  scenario cluster{.model_name = read_name(top.section("model"), "model"),
                   .admission = read_admission(top.section("balancer"), top.section("dispatcher")),
                   .link = read_link(top.section("link"))};
  std::uint32_t nodes = 0;
  for (const scenario_file::pool& pool : read.pools) {
    cluster.pools.push_back(read_pool(pool, cluster.pools.size()));
    nodes += cluster.pools.back().count;
    if (nodes > most_nodes)
      pool.keys.refuse("count", fmt::format("takes the cluster past {} nodes", most_nodes));
  }
  for (const json_settings& keys : read.faults)
    cluster.faults.push_back(read_fault(keys, nodes));
  return cluster;
}

} // namespace troupe::cli
