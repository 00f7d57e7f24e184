#pragma once

#include "messages/records.hpp"

namespace troupe {

/// Whether keys and values that one instance made are of use to the other.
inline bool can_exchange_pages(const instance_record& one, const instance_record& other) {
  return one.generator().page_form == other.generator().page_form &&
         one.precision == other.precision;
}

/// A sentence for each instance with a role that can exchange pages with none of another role,
/// though there are some. An instance without a role can take either phase.
std::vector<std::string> describe_unmatched_roles(const std::vector<instance_record>& records);

} // namespace troupe
