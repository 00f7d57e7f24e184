#pragma once

#include "api/chat/chat_request.hpp"
#include "base/json_fields.hpp"

namespace troupe {

/// Reads the conversation of a chat completion. `body` must outlive the result.
chat_request read_chat(const json_fields& body);

} // namespace troupe
