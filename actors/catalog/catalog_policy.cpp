#include "actors/catalog/catalog_policy.hpp"

#include <set>

namespace troupe {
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

} // namespace troupe
