#include "messages/page_exchange.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe {
namespace {

bool could_take_a_phase(const instance_record& record) {
  return record.is<generator_details>() && record.state == instance_state::online &&
         !record.is_partial();
}

std::string describe(const instance_record& record) {
  const char* role = record.generator().role == instance_role::prefill  ? "prefill "
                     : record.generator().role == instance_role::decode ? "decode "
                                                                        : "";
  return fmt::format("the {}instance on {} ({}{}{})", role, record.node_name, record.device,
                     record.precision.empty() ? "" : ", ", record.precision);
}

} // namespace

std::vector<std::string> describe_unmatched_roles(const std::vector<instance_record>& records) {
  std::vector<std::string> sentences;
  for (const instance_record& record : records) {
    if (!could_take_a_phase(record) || record.generator().role == instance_role::mixed)
      continue;
    const auto is_opposite = [&record](const instance_record& other) {
      return could_take_a_phase(other) && other.generator().role != record.generator().role &&
             other.id.service == record.id.service && other.fingerprint == record.fingerprint;
    };
    const auto is_partner = [&](const instance_record& other) {
      return is_opposite(other) && can_exchange_pages(record, other);
    };
    const auto example = std::ranges::find_if(records, is_opposite);
    if (example != records.end() && std::ranges::none_of(records, is_partner))
      sentences.push_back(fmt::format(
          "For '{}', {} can exchange KV pages with no instance of another role, such as {}. Give "
          "them the same kind of device, --quantize and --cpu-products f32.",
          record.id.service, describe(record), describe(*example)));
  }
  return sentences;
}

} // namespace troupe
