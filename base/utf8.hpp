#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Makes valid UTF-8 of bytes that arrive in pieces. Invalid bytes become U+FFFD.
class utf8_stream {
public:
  /// The whole characters so far; the start of an unfinished one is kept for the next call.
  std::string append(std::string_view bytes);
  /// U+FFFD if a character was left unfinished.
  std::string finish();

private:
  std::string unfinished_;
};

std::string to_valid_utf8(std::string_view bytes);

} // namespace troupe
