#pragma once

#include "messages/replies.hpp"

#include <boost/json/value.hpp>

#include <optional>
#include <string_view>

namespace troupe {

/// The counts in an engine's reply or in one event of its stream, in any protocol that is relayed.
std::optional<token_usage> usage_in(const boost::json::value& reply);

/// The same for a reply's text, which is not parsed as a whole, since it may be large.
std::optional<token_usage> usage_in_text(std::string_view reply);

/// Takes the larger of each count. A stream may give its counts in parts, or again and again.
void raise_usage(token_usage& known, const token_usage& given);

} // namespace troupe
