#include "api/monitoring/status_page.hpp"

#include "base/utf8.hpp"
#include "text/model_card.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe {
namespace {

namespace json = boost::json;

const char* kind_name(service_kind kind) {
  if (has_card(kind))
    return "model";
  return is_function(kind) ? "function" : "upstream";
}

const char* role_name(instance_role role) {
  if (role == instance_role::mixed)
    return "mixed";
  return role == instance_role::prefill ? "prefill" : "decode";
}

const char* state_name(instance_state state) {
  if (state == instance_state::online)
    return "online";
  return state == instance_state::draining ? "draining" : "joining";
}

json::value speed(const instance_record& record, double seconds_a_token) {
  const bool known = record.is<generator_details>() && seconds_a_token > 0;
  return known ? json::value(1 / seconds_a_token) : nullptr;
}

/// Converts from the unit of `kv_total_tokens`.
std::uint64_t kv_bytes(const generator_details& details, std::uint64_t tokens) {
  return tokens * details.page_bytes / std::max(details.page_tokens, 1U);
}

json::object instance_entry(const instance_record& record, const directory& known) {
  const std::optional<std::string> ban = known.ban_reason(record);
  const instance_load& load = record.load;
  const generator_details details =
      record.is<generator_details>() ? record.generator() : generator_details{};
  return {{"id", fmt::format("{:016x}-{}", record.instance.node, record.instance.id)},
          {"node", to_valid_utf8(record.node_name)},
          {"service", to_valid_utf8(record.id.service)},
          {"kind", kind_name(record.kind())},
          {"device", to_valid_utf8(record.device)},
          {"layers", json::array{record.layers.begin, record.layers.end}},
          {"role", role_name(details.role)},
          {"precision",
           record.precision.empty() ? nullptr : json::value(to_valid_utf8(record.precision))},
          {"state", ban ? "banned" : state_name(record.state)},
          {"reason", ban ? json::value(to_valid_utf8(*ban)) : nullptr},
          {"running", load.running},
          {"waiting", load.waiting},
          {"served", load.served},
          {"tokens_per_s", speed(record, double{load.step_seconds} + double{load.token_seconds})},
          {"prompt_tokens_per_s", speed(record, load.cost().prompt_token_seconds())},
          {"computed_tokens", load.computed_tokens},
          {"generated_tokens", load.generated_tokens},
          {"busy_s", to_seconds(duration(load.busy_ns))},
          {"preemptions", load.preemptions},
          {"transfers", load.transfers},
          {"transfer_bytes", load.transfer_bytes},
          {"transfer_s", to_seconds(duration(load.transfer_ns))},
          {"kv_used_tokens", load.kv_used_tokens},
          {"kv_total_tokens", details.kv_total_tokens},
          {"kv_total_bytes", kv_bytes(details, details.kv_total_tokens)},
          {"kv_bytes_per_token", kv_bytes(details, details.groups.full_pages)},
          {"window", details.groups.window},
          {"window_bytes_per_token", kv_bytes(details, details.groups.window_pages)},
          {"state_bytes", details.groups.state_pages * details.page_bytes},
          {"max_model_len", record.context},
          {"fingerprint", record.fingerprint}};
}

json::array instance_entries(const directory& known) {
  json::array entries;
  for (const instance_record& record : known.records())
    entries.push_back(instance_entry(record, known));
  for (const instance_record& record : known.loading())
    entries.push_back(instance_entry(record, known));
  return entries;
}

json::object link_entry(const node_hello& from, const node_hello& to, const link_watch& links) {
  const std::optional<bool> reachable = links.is_reachable(from.node, to.node);
  json::object entry{{"from", to_valid_utf8(from.name)},
                     {"to", to_valid_utf8(to.name)},
                     {"reachable", reachable ? json::value(*reachable) : nullptr},
                     {"round_trip_s", nullptr},
                     {"bytes_per_s", nullptr}};
  if (!reachable.value_or(false))
    return entry;
  if (const auto time = links.table().round_trip(from.node, to.node))
    entry["round_trip_s"] = to_seconds(*time);
  if (const auto bandwidth = links.table().bytes_per_s(from.node, to.node))
    entry["bytes_per_s"] = *bandwidth;
  return entry;
}

json::array link_entries(const link_watch& links) {
  json::array entries;
  for (const node_hello& from : links.nodes())
    for (const node_hello& to : links.nodes())
      if (from.node != to.node)
        entries.push_back(link_entry(from, to, links));
  return entries;
}

json::object latency_entry(const histogram& times) {
  json::array counts;
  for (std::size_t bucket = 0; bucket <= latency_bounds.size(); ++bucket)
    counts.emplace_back(times.count(bucket));
  return {{"counts", std::move(counts)}, {"sum", static_cast<double>(times.sum) / 1e6}};
}

json::object service_entry(const directory::service_report& service) {
  const service_state& state = *service.state;
  const service_totals& totals = service.totals;
  json::object requests;
  for (const auto& [outcome, count] : totals.outcomes)
    requests[name_of(outcome)] = count;
  const bool chat = state.kind == service_kind::upstream ||
                    (state.kind == service_kind::generator && state.card && state.card->chat);
  return {
      {"name", to_valid_utf8(service.name)},
      {"kind", kind_name(state.kind.value_or(service_kind::generator))},
      {"fingerprint", state.fingerprint},
      {"layers", state.card ? state.card->layers : 0},
      {"chat", chat},
      {"problem", service.problem.empty() ? nullptr : json::value(to_valid_utf8(service.problem))},
      {"requests", std::move(requests)},
      {"open_requests", totals.open_requests},
      {"failovers", totals.failovers},
      {"prompt_tokens", totals.prompt_tokens},
      {"cached_tokens", totals.cached_tokens},
      {"completion_tokens", totals.completion_tokens},
      {"first_token_s", latency_entry(totals.first_token)},
      {"token_gap_s", latency_entry(totals.token_gap)},
      {"waiting_s", latency_entry(totals.waiting)},
      {"computing_s", latency_entry(totals.computing)},
      {"request_s", latency_entry(totals.whole_request)}};
}

} // namespace

net::outgoing_response status_page(const directory& known) {
  json::array nodes;
  nodes.push_back(json::object{{"name", to_valid_utf8(known.node().name)}, {"address", nullptr}});
  for (const node_hello& peer : known.peers())
    nodes.push_back(json::object{{"name", to_valid_utf8(peer.name)}, {"address", peer.endpoint}});
  json::array services;
  for (const directory::service_report& service : known.service_reports())
    services.push_back(service_entry(service));
  json::object gaps;
  for (const auto& [service, ranges] : known.missing()) {
    json::array& list = gaps[service].emplace_array();
    for (const layer_range range : ranges)
      list.push_back(json::array{range.begin, range.end});
  }
  json::array problems;
  for (const std::string& problem : known.problems())
    problems.emplace_back(to_valid_utf8(problem));
  json::array unused_gpus;
  for (const unused_gpu& gpu : known.node().unused_gpus)
    unused_gpus.push_back(json::object{{"name", gpu.name}, {"reason", to_valid_utf8(gpu.reason)}});
  json::array bounds;
  for (const std::uint64_t bound : latency_bounds)
    bounds.emplace_back(static_cast<double>(bound) / 1e6);
  const json::object page{
      {"nodes", std::move(nodes)},         {"links", link_entries(known.links())},
      {"services", std::move(services)},   {"instances", instance_entries(known)},
      {"missing_layers", std::move(gaps)}, {"unused_gpus", std::move(unused_gpus)},
      {"problems", std::move(problems)},   {"latency_bounds_s", std::move(bounds)}};
  return {200, serialize(page)};
}

} // namespace troupe
