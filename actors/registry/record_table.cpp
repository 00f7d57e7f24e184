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
  entry& held = entries_[{record.id, record.instance.node}];
  if (held.record.version > record.version)
    return outcome::stale;
  held.record.version = record.version;
  const bool same = held.record == record && held.expiry > now;
  held = {record, now + lifetime};
  return same ? outcome::renewed : outcome::changed;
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
    entries_.erase(place);
}

std::vector<instance_record> record_table::list(const uid& prefix, instant now) {
  std::erase_if(entries_, [now](const auto& item) { return item.second.expiry <= now; });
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
