#include "cli/status/cluster_status.hpp"

#include <boost/json/value.hpp>

#include <algorithm>

namespace troupe::cli {
namespace {

namespace json = boost::json;

std::string text(const json::value& value) {
  return value.is_null() ? "" : std::string(value.as_string());
}

std::uint64_t count(const json::value& value) {
  return value.to_number<std::uint64_t>();
}

std::optional<double> speed(const json::value& value) {
  return value.is_null() ? std::nullopt : std::optional(value.to_number<double>());
}

cluster_status::service read_service(const json::value& entry) {
  const auto requests = [&entry](std::string_view outcome) {
    const json::value* found = entry.at("requests").as_object().if_contains(outcome);
    return found != nullptr ? count(*found) : 0;
  };
  return {.name = text(entry.at("name")),
          .fingerprint = text(entry.at("fingerprint")),
          .layers = entry.at("layers").to_number<std::uint32_t>(),
          .problem = text(entry.at("problem")),
          .open_requests = count(entry.at("open_requests")),
          .succeeded = requests("ok"),
          .shed = requests("queue_full") + requests("too_late") + requests("fallback"),
          .failed = requests("unavailable") + requests("failed"),
          .failovers = count(entry.at("failovers"))};
}

cluster_status::instance read_instance(const json::value& entry) {
  return {.node = text(entry.at("node")),
          .service = text(entry.at("service")),
          .fingerprint = text(entry.at("fingerprint")),
          .device = text(entry.at("device")),
          .first_layer = entry.at("layers").at(0).to_number<std::uint32_t>(),
          .end_layer = entry.at("layers").at(1).to_number<std::uint32_t>(),
          .role = text(entry.at("role")),
          .state = text(entry.at("state")),
          .reason = text(entry.at("reason")),
          .running = count(entry.at("running")),
          .waiting = count(entry.at("waiting")),
          .served = count(entry.at("served")),
          .tokens_per_s = speed(entry.at("tokens_per_s")),
          .prompt_tokens_per_s = speed(entry.at("prompt_tokens_per_s")),
          .kv_used_tokens = count(entry.at("kv_used_tokens")),
          .kv_total_tokens = count(entry.at("kv_total_tokens"))};
}

} // namespace

bool cluster_status::serves_everything() const {
  return !services.empty() &&
         std::ranges::all_of(services, [](const service& each) { return each.problem.empty(); });
}

std::size_t cluster_status::fewest_holders(const service& model, std::uint32_t first_layer,
                                           std::uint32_t end_layer) const {
  const auto holders = [&](std::uint32_t layer) -> std::size_t {
    return std::ranges::count_if(instances, [&](const instance& each) {
      return each.service == model.name && each.fingerprint == model.fingerprint &&
             each.state == "online" && each.first_layer <= layer && layer < each.end_layer;
    });
  };
  std::size_t fewest = holders(first_layer);
  // The count falls only where a span ends.
  for (const instance& each : instances)
    if (first_layer < each.end_layer && each.end_layer < end_layer)
      fewest = std::min(fewest, holders(each.end_layer));
  return fewest;
}

cluster_status read_cluster_status(const json::value& page) {
  cluster_status status;
  const auto note = [&problems = status.problems](const std::string& problem) {
    if (!problem.empty() && std::ranges::find(problems, problem) == problems.end())
      problems.push_back(problem);
  };
  for (const json::value& entry : page.at("nodes").as_array())
    status.nodes.push_back({text(entry.at("name")), text(entry.at("address"))});
  for (const json::value& entry : page.at("services").as_array())
    note(status.services.emplace_back(read_service(entry)).problem);
  for (const json::value& entry : page.at("instances").as_array())
    status.instances.push_back(read_instance(entry));
  if (status.services.empty())
    note("This node has found no models.");
  for (const json::value& problem : page.at("problems").as_array())
    note(text(problem));
  std::ranges::sort(status.nodes, {}, [](const cluster_status::node& each) {
    return std::pair<bool, std::string_view>(!each.address.empty(), each.name);
  });
  std::ranges::stable_sort(status.instances, {}, [](const cluster_status::instance& each) {
    return std::tie(each.service, each.first_layer, each.node);
  });
  return status;
}

} // namespace troupe::cli
