#pragma once

#include "base/json_fields.hpp"

#include <boost/json/parse.hpp>

#include <algorithm>
#include <cstdint>
#include <string_view>

/// Reading what engines write, where a missing or mistyped member is as good as an empty one.
namespace troupe::engine_json {

/// Text that is no JSON is null.
inline boost::json::value parsed(std::string_view text) {
  boost::json::error_code not_json;
  return boost::json::parse(text, not_json);
}

inline std::string_view text_of(const boost::json::value& object, std::string_view key) {
  const boost::json::string* text = member_of(object, key).if_string();
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

inline std::uint64_t count_of(const boost::json::value& object, std::string_view key) {
  const std::int64_t* count = member_of(object, key).if_int64();
  return count != nullptr ? std::clamp<std::int64_t>(*count, 0, UINT32_MAX) : 0;
}

/// Whether the value is null, or an empty text or list.
inline bool is_empty(const boost::json::value& value) {
  return value.is_null() || value == "" || (value.is_array() && value.get_array().empty());
}

/// The thought in a message or a delta. vLLM has sent one under both names at once.
inline std::string_view thought_of(const boost::json::value& message) {
  const std::string_view older = text_of(message, "reasoning_content");
  return older.empty() ? text_of(message, "reasoning") : older;
}

} // namespace troupe::engine_json
