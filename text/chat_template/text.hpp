#pragma once

#include "text/chat_template/value.hpp"

// Python's view of strings, and its ways to write values as text.
namespace troupe::jinja {

struct character {
  std::string_view bytes;
  int code_point; ///< Negative for a byte that is not UTF-8.
};

/// Removes one character from `rest`, which is not empty.
character take_character(std::string_view& rest);
character take_last_character(std::string_view& rest);

std::size_t count_characters(std::string_view bytes);

/// The byte at which character `index` starts, or the size if there are fewer.
std::size_t character_offset(std::string_view bytes, std::size_t index);

/// Python's str.isspace.
bool is_space(int code_point);
std::string_view without_leading_space(std::string_view bytes);
std::string_view without_trailing_space(std::string_view bytes);

/// As string_view::find, but in linear time for any input.
std::size_t find_text(workspace& space, std::string_view whole, std::string_view part);

/// Python's str().
std::string_view to_text(workspace& space, const value& subject);

/// The arguments of Python's json.dumps.
struct json_style {
  std::optional<std::string_view> indent;
  std::string_view item_separator;
  std::string_view key_separator;
  bool ensure_ascii;
  bool sort_keys;
};

std::string_view to_json(workspace& space, const value& subject, const json_style& style);

} // namespace troupe::jinja
