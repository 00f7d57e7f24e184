#pragma once

#include "api/parse_body.hpp"

#include <vector>

namespace troupe {

/// Of one request, and of the calls in one of its messages.
inline constexpr std::size_t max_tools = 512;

struct tool {
  std::string name;
  /// Its schema, within the request; null if it takes no arguments.
  const boost::json::value* parameters = nullptr;
  /// The path of that field.
  std::string field;
  bool strict = false;
};

/// What `tools`, `tool_choice` and `parallel_tool_calls` ask for.
struct offered_tools {
  /// As the model is told of them. Empty for the choice "none".
  boost::json::array definitions;
  /// Those of them that it may call.
  std::vector<tool> callable;
  bool must_call = false;
  bool several_calls = true;
};

/// `body` must outlive the result.
offered_tools read_offered_tools(const request_fields& body);

/// The `function` of a tool, a choice or a call, which is refused if it is of another `type`.
request_fields read_function(const request_fields& entry);

} // namespace troupe
