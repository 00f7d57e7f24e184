#include "actors/updater/own_records.hpp"

#include "messages/service_records.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace troupe {

bool differ_in_load_alone(const instance_record& left, const instance_record& right) {
  // The binding stops compiling when a record gains a field.
  const auto others = [](const instance_record& record) {
    const auto& [id, instance, node_name, device, fingerprint, layers, context, batch_size, state,
                 problem, load, version, precision, details] = record;
    return std::tie(id, instance, node_name, device, fingerprint, layers, context, batch_size,
                    state, problem, precision, details);
  };
  return others(left) == others(right);
}

own_records::replacement
own_records::replace(address instance, std::vector<instance_record> records, bool has_listed) {
  replacement result;
  result.is_urgent = has_listed ? listed_.insert(instance).second : listed_.erase(instance) > 0;
  std::map<uid, entry>& current = instances_[instance];
  std::map<uid, entry> earlier = std::exchange(current, {});
  for (instance_record& record : records) {
    auto known = earlier.extract(record.id);
    if (!known || !differ_in_load_alone(known.mapped().record, record)) {
      result.is_urgent = true;
      entry& added = current[record.id];
      added = {std::move(record)};
      continue;
    }
    entry& kept = current.insert(std::move(known)).position->second;
    kept.has_changed = kept.has_changed || kept.record.load != record.load;
    kept.record.load = std::move(record.load);
  }
  for (auto& [id, gone] : earlier) {
    result.is_urgent = true;
    result.withdrawn.emplace_back(std::move(gone.record)).version = version_;
  }
  if (current.empty())
    instances_.erase(instance);
  return result;
}

void own_records::update_loads(address instance, std::vector<instance_record> records) {
  const auto held = instances_.find(instance);
  if (held == instances_.end())
    return;
  for (instance_record& record : records)
    if (const auto known = held->second.find(record.id); known != held->second.end()) {
      known->second.record.load = std::move(record.load);
      known->second.has_changed = true;
    }
}

own_records::declaration own_records::take_declaration(std::uint64_t node, bool renews) {
  std::size_t count = 0;
  for (const auto& [instance, entries] : instances_)
    count += entries.size();
  const bool is_whole = std::exchange(declares_all_, false) || (renews && count <= most_repeated);
  declaration made;
  for (auto& [instance, entries] : instances_)
    for (auto& [id, each] : entries)
      if (std::exchange(each.has_changed, false) || is_whole) {
        each.record.version = ++version_;
        made.records.push_back(each.record);
      }
  if (!renews || is_whole)
    return made;
  made.renewal = {.node = node, .version = ++version_};
  for (auto& [instance, entries] : instances_)
    for (auto& [id, each] : entries)
      made.renewal.checksum += std::exchange(each.record.version, version_);
  return made;
}

bool own_records::has_record(const std::string& service) const {
  return std::ranges::any_of(instances_, [&service](const auto& each) {
    const auto found = each.second.lower_bound(uid{service});
    return found != each.second.end() && found->first.service == service;
  });
}

std::vector<loading_service> own_records::loading(const node_state& node) const {
  std::vector<loading_service> found;
  for (const auto& [name, state] : node.services) {
    if (!state.own || node.phase != draining::no)
      continue;
    // An instance announces itself a moment after its device has loaded.
    const bool is_coming = !node.loaded || state.loaded_devices > 0;
    if (!state.joining.empty() || (is_coming && !has_record(name)))
      found.push_back({name, state.joining});
  }
  return found;
}

node_outlook own_records::outlook(const node_state& node, instant now) const {
  const std::size_t unlisted = node.upstreams - std::min(node.upstreams, listed_.size());
  return {node.incarnation, loading(node), static_cast<std::uint32_t>(unlisted),
          unlisted > 0 && now < started_ + engine_patience};
}

std::vector<instance_record> own_records::listing(const node_state& node) const {
  std::vector<instance_record> records;
  for (const auto& [instance, entries] : instances_)
    for (const auto& [id, each] : entries)
      records.push_back(each.record);
  for (const loading_service& service : loading(node))
    if (!has_record(service.name))
      records.push_back(loading_record(node.incarnation, node.name, service.name, ""));
  if (listed_.size() < node.upstreams)
    records.push_back(loading_record(node.incarnation, node.name, "", ""));
  return records;
}

} // namespace troupe
