#pragma once

#include "api/openai/offered_tools.hpp"
#include "text/markup/markers.hpp"

namespace troupe {

struct chat_form;

/// The `tool_calls` of a message, with their arguments parsed, as templates expect them.
boost::json::array read_tool_calls(const request_fields& message);

/// Rewrites the template variables `messages` and `tools` so that the model's template accepts
/// them and leaves nothing out. Returns the format in which the model will then make its calls.
call_format fit_tools_to_template(const offered_tools& offer, const chat_form& form,
                                  boost::json::object& variables);

} // namespace troupe
