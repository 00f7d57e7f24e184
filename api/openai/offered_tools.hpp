#pragma once

#include "api/chat/chat_request.hpp"
#include "base/json_fields.hpp"

namespace troupe {

/// Reads `tools`, `tool_choice` and `parallel_tool_calls`. `body` must outlive the result.
offered_tools read_offered_tools(const json_fields& body);

/// The `function` of a tool, a choice or a call, which is refused if it is of another `type`.
json_fields read_function(const json_fields& entry);

} // namespace troupe
