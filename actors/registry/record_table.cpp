#include "actors/registry/record_table.hpp"

#include <algorithm>
#include <stdexcept>

namespace troupe {

bool record_table::declare(const instance_record& record, duration lifetime, instant now) {
  if (record.id.service.empty() || record.id.coordinates.empty())
    throw std::invalid_argument("the uid '" + record.id.service +
                                "' needs a name and at least one coordinate");
  const auto [place, fresh] = entries_.try_emplace({record.id, record.instance.node});
  if (!fresh && place->second.record.version > record.version)
    return false;
  place->second = {record, now + lifetime};
  return true;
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
