#include "actors/updater/view_changes.hpp"

#include "actors/updater/own_records.hpp"

#include <algorithm>

namespace troupe {
namespace {

using record_span = std::span<const instance_record>;

/// Takes that service's records off the front of `rest`.
record_span take_service(record_span& rest, const std::string& service) {
  std::size_t count = 0;
  while (count < rest.size() && rest[count].id.service == service)
    ++count;
  const record_span taken = rest.first(count);
  rest = rest.subspan(count);
  return taken;
}

} // namespace

view_changes compare_views(record_span before, record_span after) {
  view_changes changes;
  while (!before.empty() || !after.empty()) {
    const bool is_before_first =
        after.empty() || (!before.empty() && before.front().id.service < after.front().id.service);
    const std::string& service = (is_before_first ? before : after).front().id.service;
    const record_span earlier = take_service(before, service);
    const record_span later = take_service(after, service);
    const bool is_alike = std::ranges::equal(earlier, later, differ_in_load_alone);
    changes.is_more_than_load = changes.is_more_than_load || !is_alike;
    if (!is_alike ||
        !std::ranges::equal(earlier, later, {}, &instance_record::load, &instance_record::load))
      changes.services.push_back(service);
  }
  return changes;
}

} // namespace troupe
