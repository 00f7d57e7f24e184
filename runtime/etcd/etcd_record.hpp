#pragma once

#include "messages/records.hpp"

#include <string>
#include <string_view>

/// A record as etcd holds it.
namespace troupe::net {

std::string key_of(const instance_record& record, const std::string& folder);
/// Nothing here changes with the load, so that etcd's history grows only with the membership.
std::string value_of(const instance_record& record, const std::string& endpoint);

/// Where the record's node listens. Throws std::invalid_argument with why it must not be dialled.
std::string endpoint_in(std::string_view value);

bool is_endpoint(std::string_view text);

/// Others' text, made fit for a log.
std::string quote(std::string_view text);

} // namespace troupe::net
