#include "api/directory.hpp"

#include "api/api_error.hpp"
#include "messages/layer_coverage.hpp"
#include "messages/model_conflicts.hpp"
#include "messages/page_exchange.hpp"
#include "messages/service_records.hpp"

#include <boost/json/value.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr const char* draining_message = "This node is stopping, and takes no new requests.";

std::string loading_message(std::string_view name) {
  return fmt::format("The model '{:.200}' is still loading.", name);
}

/// An upstream engine may list thousands of models.
std::string some_of(std::span<const std::string> names) {
  constexpr std::size_t most = 20;
  if (names.size() <= most)
    return fmt::format("{}{}", names.empty() ? " none" : ": ", fmt::join(names, ", "));
  return fmt::format(": {} and {} more", fmt::join(names.first(most), ", "), names.size() - most);
}

/// A route's context is that of its smallest stage. Layers that nobody holds are left out.
std::uint32_t longest_context(const std::vector<const instance_record*>& instances) {
  std::set<std::uint32_t> edges{0};
  for (const instance_record* span : instances)
    if (span->is_partial())
      edges.insert({span->layers.begin, span->layers.end % span->generator().model_layers});
  std::optional<std::uint32_t> least;
  for (const std::uint32_t layer : edges) {
    std::uint32_t best = 0;
    for (const instance_record* holder : instances)
      if (!holder->is_partial() || holder->layers.contains({layer, layer + 1}))
        best = std::max(best, holder->context);
    if (best > 0)
      least = std::min(least.value_or(best), best);
  }
  return least.value_or(0);
}

std::string describe_gap(std::string_view name, const std::vector<layer_range>& missing) {
  return fmt::format("The model '{}' is incomplete. {}", name, describe_missing(missing));
}

} // namespace

void directory::set_node(node_state state, instant now) {
  node_ = std::move(state);
  const auto is_forgotten = [this](const auto& each) {
    return !each.first.empty() && !node_.services.contains(each.first);
  };
  std::erase_if(available_, is_forgotten);
  std::erase_if(counts_, is_forgotten);
  std::erase_if(bans_, is_forgotten);
  for (const auto& [service, each] : node_.services)
    if (each.last_totals)
      counts_[service].dispatched = *each.last_totals;
  update_availability(now);
}

void directory::set_view(std::vector<instance_record> records, peer_list peers, instant now) {
  records_ = std::move(records);
  peers_ = std::move(peers);
  update_availability(now);
}

void directory::set_reports(const link_table& links, std::vector<node_outlook> outlooks,
                            instant now) {
  std::vector<node_hello> nodes{{node_.incarnation, node_.name}};
  nodes.insert(nodes.end(), peers_.connected.begin(), peers_.connected.end());
  std::set<std::uint64_t> undialled;
  if (!peers_.gossip) { // etcd names only the nodes that serve something.
    for (const node_hello& each : nodes)
      undialled.insert(each.node);
    for (const instance_record& record : records_)
      undialled.erase(record.instance.node);
  }
  coming_.update(nodes.front(), peers_, links, std::move(outlooks), now);
  links_.update(std::move(nodes), std::move(undialled), links, now);
}

std::span<const instance_record> directory::instances_of(std::string_view service) const {
  return records_of(records_, service);
}

std::vector<instance_record> directory::loading() const {
  std::vector<instance_record> found = coming_.loading_elsewhere();
  for (const auto& [service, state] : node_.services)
    for (const std::string& device : state.joining) {
      instance_record& own =
          found.emplace_back(loading_record(node_.incarnation, node_.name, service, device));
      own.fingerprint = state.fingerprint;
      if (state.kind && is_batched(*state.kind))
        own.details = batcher_details{*state.kind};
    }
  std::erase_if(found, [this](const instance_record& each) {
    return std::ranges::any_of(instances_of(each.id.service), [&each](const auto& claim) {
      return claim.instance.node == each.instance.node && claim.device == each.device;
    });
  });
  return found;
}

void directory::update_availability(instant now) {
  std::map<std::string_view, std::vector<const instance_record*>> usable;
  missing_.clear();
  for (const instance_record& record : records_) {
    const std::string& service = record.id.service;
    const auto known = node_.services.find(service);
    if (known == node_.services.end() || known->second.fingerprint != record.fingerprint)
      continue;
    if (record.state < instance_state::failing)
      usable[service].push_back(&record);
    if (record.is_partial() && !missing_.contains(service))
      missing_[service] = missing_layers(instances_of(service), service, record.fingerprint);
  }
  std::erase_if(missing_, [](const auto& each) { return each.second.empty(); });
  const auto truncates = [](const instance_record* record) {
    const auto* batches = std::get_if<batcher_details>(&record->details);
    return batches != nullptr && batches->terms.truncates;
  };
  for (const auto& [service, instances] : usable)
    available_[std::string(service)] = {longest_context(instances),
                                        std::ranges::all_of(instances, truncates), now};
  for (auto& [service, seen] : available_)
    seen.absent = now > seen.last_seen + absence_limit;
  const auto is_announced = [this](const auto& service) {
    return count_own_instances(service.first) >= service.second.loaded_devices;
  };
  has_started_ =
      has_started_ || (node_.loaded && std::ranges::all_of(node_.services, is_announced));
}

std::size_t directory::count_own_instances(const std::string& service) const {
  return std::ranges::count_if(instances_of(service), [&](const instance_record& record) {
    return record.instance.node == node_.incarnation && record.state != instance_state::joining;
  });
}

void directory::set_bans(const std::string& service, std::vector<ban> bans) {
  for (const ban& each : bans)
    if (std::ranges::count(bans_[service], each.instance, &ban::instance) == 0)
      ++counts_[service].bans;
  bans_[service] = std::move(bans);
}

std::vector<std::string> directory::listed_names(bool functions) const {
  std::vector<std::string> names;
  for (const auto& [service, state] : node_.services)
    if (const auto seen = available_.find(service);
        (state.kind && is_function(*state.kind)) == functions &&
        (state.own || (seen != available_.end() && !seen->second.absent)))
      names.push_back(service);
  return names;
}

const service_state& directory::state_of(std::string_view name, bool function) const {
  if (const auto found = node_.services.find(std::string(name)); found != node_.services.end())
    return found->second;
  refuse_unknown(name, function);
}

void directory::refuse_if_loading(std::string_view name) const {
  if (const auto loader = coming_.loader_of(name))
    throw api_error(503, fmt::format("The model '{:.200}' is still loading on {}.", name, *loader),
                    "", "model_loading", 2s);
}

void directory::refuse_if_awaited(std::string_view name) const {
  if (node_.services.contains(std::string(name)))
    return;
  const auto is_relayed = [](const instance_record& each) { return each.is<upstream_details>(); };
  if (!instances_of(name).empty() ||
      std::ranges::any_of(instances_of(fmt::format("{}:latest", name)), is_relayed))
    throw api_error(503, loading_message(name), "", "model_loading", 1s);
  if (const std::string doubt = coming_.why_unsure(); !doubt.empty())
    throw api_error(503, fmt::format("'{:.200}' has not been found so far, but {}.", name, doubt),
                    "", "model_unavailable", 1s);
}

void directory::refuse_unknown(std::string_view name, bool function) const {
  refuse_if_loading(name);
  refuse_if_awaited(name);
  if (node_.services.empty())
    throw api_error(503, "This node has found no models yet; /status may say why.", "",
                    "model_unavailable", 1s);
  throw api_error(404,
                  fmt::format("The {} '{:.200}' does not exist. This server has{}.",
                              function ? "service" : "model", name,
                              some_of(listed_names(function))),
                  function ? "" : "model", function ? "service_not_found" : "model_not_found");
}

void directory::require_kind(std::string_view name, bool function) const {
  const std::optional<service_kind> kind = state_of(name, function).kind;
  if (!kind || is_function(*kind) == function)
    return;
  if (function)
    throw api_error(400, fmt::format("'{}' is a model, not a function: name it as \"model\" in a "
                                     "request to the OpenAI API.",
                                     name));
  throw api_error(
      400, fmt::format("'{0}' is a function, not a model: call it at POST /v1/services/{0}.", name),
      "model");
}

bool directory::is_upstream(std::string_view name) const {
  const auto found = node_.services.find(std::string(name));
  return found != node_.services.end() && found->second.kind == service_kind::upstream;
}

std::string directory::full_name(std::string_view name) const {
  std::string given(name);
  if (node_.services.contains(given))
    return given;
  return is_upstream(given + ":latest") ? given + ":latest" : given;
}

served_model directory::find(std::string_view name) const {
  if (node_.phase == draining::no)
    require_kind(name, false);
  require_usable(name);
  const availability& serving = available_.find(name)->second;
  const service_state& state = state_of(name, false);
  return {state.kind.value(), state.card, serving.context, serving.truncates};
}

const service_state& directory::find_function(std::string_view name) const {
  if (node_.phase == draining::no)
    require_kind(name, true);
  require_usable(name);
  return state_of(name, true);
}

void directory::require_usable(std::string_view name) const {
  if (node_.phase != draining::no)
    throw api_error(503, draining_message, "", "draining", 1s);
  const service_state& state = state_of(name, false);
  if (!state.failure.empty())
    throw api_error(request_failure{request_failure::kind::unavailable, state.failure});
  if (const auto gap = missing_.find(name); gap != missing_.end())
    throw api_error(503, describe_gap(name, gap->second), "", "model_unavailable", 5s);
  const auto seen = available_.find(name);
  const bool is_open = state.phase == service_phase::open;
  if (is_open && seen != available_.end() && !seen->second.absent)
    return;
  if (!state.own)
    refuse_if_loading(name);
  // A service that was let go is taken up again as soon as an instance is online.
  if (is_open ? seen == available_.end()
              : std::ranges::count(instances_of(name), instance_state::online,
                                   &instance_record::state) > 0)
    throw api_error(503, loading_message(name), "", "model_loading", 2s);
  throw api_error(503, fmt::format("No node that can be reached serves '{}'.", name), "",
                  "model_unavailable", 10s);
}

std::string directory::why_not_ready() const {
  if (node_.phase != draining::no)
    return draining_message;
  for (const auto& [service, state] : node_.services) {
    if (!state.failure.empty())
      return state.failure;
    if (state.own &&
        (count_own_instances(service) == 0 || (!node_.loaded && !state.joining.empty())))
      return loading_message(service);
  }
  return has_started_ ? "" : "The node is still starting.";
}

std::uint32_t directory::context_of(std::string_view name) const {
  require_kind(name, false);
  const auto seen = available_.find(name);
  return seen != available_.end() ? seen->second.context : 0;
}

void directory::set_totals(const std::string& service, service_totals totals) {
  if (node_.services.contains(service))
    counts_[service].dispatched = std::move(totals);
}

void directory::count_refusal(const std::string& name, request_outcome outcome) {
  ++counts_[node_.services.contains(name) ? name : ""].refused[outcome];
}

outcome_counts directory::unnamed_refusals() const {
  const auto found = counts_.find("");
  return found != counts_.end() ? found->second.refused : outcome_counts{};
}

std::optional<std::string> directory::ban_reason(const instance_record& record) const {
  if (record.state == instance_state::failing)
    return record.problem;
  if (const auto bans = bans_.find(record.id.service); bans != bans_.end())
    for (const auto& [instance, reason] : bans->second)
      if (instance == record.instance)
        return reason;
  return std::nullopt;
}

/// This is stricter than `require_usable`, which lets a request wait for an instance to return.
std::string directory::problem_with(const std::string& name) const {
  try {
    require_usable(name);
  } catch (const api_error& refusal) {
    return refusal.what();
  }
  const std::string& fingerprint = node_.services.at(name).fingerprint;
  std::vector<instance_record> working;
  std::ranges::copy_if(instances_of(name), std::back_inserter(working),
                       [&](const instance_record& record) {
                         return record.fingerprint == fingerprint &&
                                record.state == instance_state::online && !ban_reason(record);
                       });
  if (working.empty())
    return fmt::format("No instance of '{}' is online.", name);
  const std::vector<layer_range> gaps = missing_layers(working, name, fingerprint);
  return gaps.empty() ? "" : describe_gap(name, gaps);
}

std::vector<directory::service_report> directory::service_reports() const {
  std::vector<service_report> reports;
  for (const auto& [name, state] : node_.services) {
    service_report& report = reports.emplace_back(name, &state, problem_with(name));
    const auto counted = counts_.find(name);
    if (counted == counts_.end())
      continue;
    report.totals = counted->second.dispatched;
    report.bans = counted->second.bans;
    for (const auto& [outcome, count] : counted->second.refused)
      report.totals.outcomes[outcome] += count;
  }
  return reports;
}

std::vector<std::string> directory::problems() const {
  std::vector<std::string> all = peers_.problems;
  std::ranges::move(links_.problems(), std::back_inserter(all));
  std::ranges::move(describe_conflicts(records_, node_), std::back_inserter(all));
  for (const auto& [service, ranges] : missing_)
    all.push_back(describe_gap(service, ranges));
  std::ranges::move(describe_unmatched_roles(records_), std::back_inserter(all));
  for (const unused_gpu& gpu : node_.unused_gpus)
    if (!gpu.by_choice)
      all.push_back(
          fmt::format("The GPU {} of {} is not used: {}.", gpu.name, node_.name, gpu.reason));
  return all;
}

} // namespace troupe
