#include "actors/catalog/model_choice.hpp"

#include <fmt/core.h>

#include <set>

namespace troupe {
namespace {

std::string describe(const std::string& fingerprint) {
  if (is_function(fingerprint))
    return "a function of " + fingerprint;
  return fingerprint == upstream_fingerprint ? "an upstream engine"
                                             : fmt::format("fingerprint {:.12}", fingerprint);
}

} // namespace

std::map<std::string, std::string> choose_models(const std::vector<instance_record>& records,
                                                 const node_state& node) {
  std::map<std::string, std::string> changes;
  std::set<std::string> settled;
  for (const instance_record& record : records) {
    const std::string& name = record.id.service;
    const auto known = node.services.find(name);
    if (known != node.services.end() &&
        (known->second.own || known->second.fingerprint == record.fingerprint)) {
      settled.insert(name);
    } else if (record.state == instance_state::online) {
      std::string& lowest = changes.try_emplace(name, record.fingerprint).first->second;
      lowest = std::min(lowest, record.fingerprint);
    }
  }
  for (const std::string& name : settled)
    changes.erase(name);
  return changes;
}

std::vector<std::string> describe_conflicts(const std::vector<instance_record>& records,
                                            const node_state& node) {
  std::set<std::string> conflicts;
  for (const instance_record& record : records) {
    const auto known = node.services.find(record.id.service);
    if (known != node.services.end() && !known->second.fingerprint.empty() &&
        known->second.fingerprint != record.fingerprint)
      conflicts.insert(fmt::format(
          "{} has a different model under the name '{}' ({}, not {}), and gets no work for it from "
          "here; serve the same revision, or give one another name",
          record.node_name, record.id.service, describe(record.fingerprint),
          describe(known->second.fingerprint)));
  }
  return {conflicts.begin(), conflicts.end()};
}

} // namespace troupe
