#pragma once

#include "messages/engine_identity.hpp"

#include <boost/json/value.hpp>

#include <string_view>

/// Telling engines and their models apart, from an `entry` of /v1/models.
namespace troupe {

/// The path where the engine says more of its model; empty if there is none to ask.
std::string_view details_path(const boost::json::value& entry);

/// `details` is the answer from that path, or null.
engine_identity identity_of(const boost::json::value& entry, const boost::json::value& details);

} // namespace troupe
