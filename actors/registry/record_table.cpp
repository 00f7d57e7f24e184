#include "actors/registry/record_table.hpp"

#include <algorithm>
#include <stdexcept>

namespace troupe {

namespace {

void require_valid(const uid& id) {
  if (id.service.empty() || id.coordinates.empty())
    throw std::invalid_argument("the uid '" + id.service +
                                "' needs a name and at least one coordinate");
}

} // namespace

record_table::outcome record_table::declare(const instance_record& record, duration lifetime,
                                            instant now) {
  require_valid(record.id);
  const auto [place, is_new] = entries_.try_emplace({record.id, record.instance.node});
  counts_[record.instance.node] += is_new ? 1 : 0;
  entry& held = place->second;
  if (held.record.version > record.version)
    return outcome::stale;
  held.record.version = record.version;
  const bool same = held.record == record && held.expiry > now;
  held = {record, now + lifetime};
  return same ? outcome::renewed : outcome::changed;
}

bool record_table::renew(const record_renewal& renewal, duration lifetime, instant now) {
  std::vector<entry*> live;
  std::uint64_t checksum = 0;
  for (auto& [key, held] : entries_)
    if (key.second == renewal.node && held.expiry > now) {
      live.push_back(&held);
      checksum += held.record.version;
    }
  if (checksum != renewal.checksum)
    return false;
  for (entry* held : live) {
    held->record.version = renewal.version;
    held->expiry = now + lifetime;
  }
  return true;
}

std::vector<instance_record> record_table::look_up(const uid& id, duration at_least,
                                                   instant now) const {
  require_valid(id);
  std::vector<instance_record> records;
  for (auto place = entries_.lower_bound({id, 0});
       place != entries_.end() && place->first.first == id; ++place)
    if (place->second.expiry > now && place->second.expiry - now >= at_least)
      records.push_back(place->second.record);
  return records;
}

void record_table::withdraw(const instance_record& record) {
  const auto place = entries_.find({record.id, record.instance.node});
  if (place != entries_.end() && place->second.record.version <= record.version)
    erase(place);
}

record_table::entry_map::iterator record_table::erase(entry_map::iterator place) {
  if (--counts_.at(place->first.second) == 0)
    counts_.erase(place->first.second);
  return entries_.erase(place);
}

void record_table::expire(instant now) {
  for (auto place = entries_.begin(); place != entries_.end();)
    place = place->second.expiry <= now ? erase(place) : std::next(place);
}

void record_table::forget(std::uint64_t node) {
  std::erase_if(entries_, [node](const auto& item) { return item.first.second == node; });
  counts_.erase(node);
}

std::size_t record_table::count_of(std::uint64_t node) const {
  const auto found = counts_.find(node);
  return found == counts_.end() ? 0 : found->second;
}

std::map<instant, std::vector<instance_record>> record_table::by_expiry(std::uint64_t node) const {
  std::map<instant, std::vector<instance_record>> groups;
  for (const auto& [key, held] : entries_)
    if (key.second == node)
      groups[held.expiry].push_back(held.record);
  return groups;
}

std::vector<instance_record> record_table::list(const uid& prefix, instant now) {
  expire(now);
  const auto is_below = [&prefix](const uid& id) {
    return prefix.service.empty() ||
           (id.service == prefix.service &&
            std::ranges::mismatch(prefix.coordinates, id.coordinates).in1 ==
                prefix.coordinates.end());
  };
  std::vector<instance_record> records;
  for (auto place = entries_.lower_bound({prefix, 0});
       place != entries_.end() && is_below(place->first.first); ++place)
    records.push_back(place->second.record);
  return records;
}

} // namespace troupe
