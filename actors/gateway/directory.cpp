#include "actors/gateway/directory.hpp"

#include "actors/gateway/api_error.hpp"

#include <boost/json/value.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe {
namespace {

namespace json = boost::json;

json::object instance_entry(const instance_record& record, const char* state) {
  return {{"node", record.node_name},
          {"service", record.id.service},
          {"device", record.device},
          {"layers", json::array{record.layers.begin, record.layers.end}},
          {"role", "mixed"},
          {"state", state},
          {"running", record.load.running},
          {"waiting", record.load.waiting},
          {"served", record.load.served},
          {"kv_used_tokens", record.load.kv_used_tokens},
          {"kv_total_tokens", record.kv_total_tokens},
          {"max_model_len", record.context},
          {"fingerprint", record.fingerprint}};
}

} // namespace

void directory::set_records(std::vector<instance_record> records) {
  records_ = std::move(records);
  for (const instance_record& record : records_)
    contexts_[record.id.service] = 0;
  for (const instance_record& record : records_)
    contexts_[record.id.service] = std::max(contexts_[record.id.service], record.context);
}

void directory::set_bans(const std::string& service, std::vector<address> instances) {
  bans_[service] = std::move(instances);
}

const service_state& directory::state_of(std::string_view name) const {
  const auto found = node_.services.find(std::string(name));
  if (found == node_.services.end())
    throw api_error(404,
                    fmt::format("The model '{:.200}' does not exist. This server has: {}.", name,
                                fmt::join(std::views::keys(node_.services), ", ")),
                    "model", "model_not_found");
  return found->second;
}

directory::model directory::find(std::string_view name) const {
  const service_state& state = state_of(name);
  if (!state.failure.empty())
    throw api_error(request_failure{request_failure::kind::unavailable, state.failure});
  const auto context = contexts_.find(name);
  if (!state.card || context == contexts_.end())
    throw api_error(503, fmt::format("The model '{}' is still loading.", name), "", "model_loading",
                    std::chrono::seconds(2));
  return {state.card, context->second};
}

std::string directory::why_not_ready() const {
  for (const auto& [service, state] : node_.services) {
    if (!state.failure.empty())
      return state.failure;
    const auto serves = [&name = service](const auto& record) { return record.id.service == name; };
    if (std::ranges::none_of(records_, serves) || (!node_.loaded && !state.joining.empty()))
      return fmt::format("The model '{}' is still loading.", service);
  }
  return node_.loaded ? "" : "The models are still loading.";
}

json::object directory::model_entry(std::string_view name) const {
  std::ignore = state_of(name);
  const auto context = contexts_.find(name);
  return {{"id", name},
          {"object", "model"},
          {"created", created_},
          {"owned_by", "troupe"},
          {"max_model_len", context != contexts_.end() ? json::value(context->second) : nullptr}};
}

json::object directory::model_list() const {
  json::array models;
  for (const auto& [service, state] : node_.services)
    models.push_back(model_entry(service));
  return {{"object", "list"}, {"data", std::move(models)}};
}

json::object directory::status() const {
  json::array instances;
  for (const instance_record& record : records_) {
    const auto bans = bans_.find(record.id.service);
    const bool banned =
        bans != bans_.end() && std::ranges::count(bans->second, record.instance) > 0;
    instances.push_back(instance_entry(record, banned ? "banned" : "online"));
  }
  for (const auto& [service, state] : node_.services)
    for (const std::string& device : state.joining)
      instances.push_back(
          instance_entry({.id = {service}, .node_name = node_.name, .device = device}, "joining"));
  json::array nodes;
  nodes.push_back(json::object{{"name", node_.name}, {"ready", why_not_ready().empty()}});
  return {{"nodes", std::move(nodes)}, {"instances", std::move(instances)}};
}

} // namespace troupe
