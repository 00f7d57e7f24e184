#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::tokenizing {

using code_point = std::int32_t;

/// The length of the longest prefix that is valid UTF-8.
std::size_t valid_utf8_length(std::string_view text);

/// Returns the first character, if any. `text` must be valid UTF-8, as for everything below.
inline std::string_view first_character(std::string_view text) {
  if (text.empty())
    return text;
  const auto lead = static_cast<unsigned char>(text.front());
  return text.substr(0, lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
}

std::string_view last_character(std::string_view text);

/// Removes the first character from `text`, which is not empty.
inline code_point take_code_point(std::string_view& text) {
  const std::string_view bytes = first_character(text);
  text.remove_prefix(bytes.size());
  if (bytes.size() == 1)
    return bytes.front();
  code_point point = bytes.front() & (0x7F >> bytes.size());
  for (const char byte : bytes.substr(1))
    point = point << 6 | (byte & 0x3F);
  return point;
}

void append_code_point(code_point point, std::string& text);

/// Decomposing each character, and then ordering the marks, makes normalisation form D.
void append_decomposed(code_point point, std::vector<code_point>& points);
void order_marks(std::vector<code_point>& points);

/// Normalisation form C, in O(n log n) for any text.
std::string to_nfc(std::string_view text);

/// Spells each byte as the printable character that byte-level vocabularies use for it.
std::string to_byte_alphabet(std::string_view bytes);

/// Undoes `to_byte_alphabet`, or returns nothing if a character is not in that alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view spelling);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

} // namespace troupe::tokenizing
