#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Makes valid UTF-8 of bytes that arrive in pieces. Invalid bytes become U+FFFD.
class utf8_stream {
public:
  /// Returns the whole characters so far, and keeps the start of an unfinished one.
  std::string append(std::string_view bytes);
  /// Returns U+FFFD if a character was left unfinished.
  std::string finish();

private:
  std::string unfinished_;
};

std::string to_valid_utf8(std::string_view bytes);
std::string encode_utf8(char32_t character);

/// Removes the byte-order mark with which some editors start a file.
inline std::string_view without_bom(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

} // namespace troupe
