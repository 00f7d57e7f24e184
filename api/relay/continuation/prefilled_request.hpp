#pragma once

#include "api/relay/continuation/sent_reply.hpp"
#include "messages/engine_identity.hpp"

#include <boost/json/object.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Requests for completions and chat completions that go on from a part of their reply.
namespace troupe {

/// Whether an engine could go on from a part of this request's reply. It could not under a grammar,
/// which would begin again, or with several choices, or if the reply says more than its text.
bool can_be_prefilled(const boost::json::object& request, bool is_chat);

/// The request with `sent` at the end of its prompt.
boost::json::object prefilled(boost::json::object request, bool is_chat, const sent_reply& sent,
                              engine_kind kind);

/// Takes `tokens` off the limits on the reply. Returns false if none are left.
bool reduce_limits(boost::json::object& request, bool is_chat, std::uint64_t tokens,
                   engine_kind kind);

std::vector<std::string> stop_strings_of(const boost::json::object& request);

} // namespace troupe
