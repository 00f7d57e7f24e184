#include "messages/model_conflicts.hpp"

#include <fmt/core.h>

#include <set>

namespace troupe {
namespace {

std::string describe(service_kind kind, const std::string& fingerprint) {
  if (has_card(kind))
    return fmt::format("fingerprint {:.12}", fingerprint);
  return is_function(kind) ? "a function of " + fingerprint : "an upstream engine";
}

} // namespace

std::vector<std::string> describe_conflicts(const std::vector<instance_record>& records,
                                            const node_state& node) {
  std::set<std::string> conflicts;
  for (const instance_record& record : records) {
    const auto known = node.services.find(record.id.service);
    if (known != node.services.end() && known->second.kind &&
        known->second.fingerprint != record.fingerprint)
      conflicts.insert(fmt::format(
          "{} has a different model under the name '{}' ({}, not {}), and gets no work for it from "
          "here; serve the same revision, or give one another name",
          record.node_name, record.id.service, describe(record.kind(), record.fingerprint),
          describe(*known->second.kind, known->second.fingerprint)));
  }
  return {conflicts.begin(), conflicts.end()};
}

} // namespace troupe
