#include "base/utf8.hpp"

#include <boost/nowide/utf/utf.hpp>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

namespace utf = boost::nowide::utf;
using traits = utf::utf_traits<char>;
constexpr std::string_view replacement = "\xEF\xBF\xBD";

} // namespace

std::string utf8_stream::append(std::string_view bytes) {
  if (unfinished_.empty() && std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; }))
    return std::string(bytes);
  const std::string input = std::exchange(unfinished_, {}).append(bytes);
  std::string text;
  for (auto next = input.begin(); next != input.end();) {
    const auto start = next;
    const utf::code_point character = traits::decode(next, input.end());
    if (character == utf::incomplete) {
      unfinished_.assign(start, next);
    } else if (character != utf::illegal) {
      text.append(start, next);
    } else {
      text += replacement;
      if (next - start > 1 && !traits::is_trail(next[-1]))
        --next; // The byte that broke one character may start another.
    }
  }
  return text;
}

std::string utf8_stream::finish() {
  return std::exchange(unfinished_, {}).empty() ? "" : std::string(replacement);
}

std::string to_valid_utf8(std::string_view bytes) {
  utf8_stream stream;
  const std::string text = stream.append(bytes);
  return text + stream.finish();
}

std::string encode_utf8(char32_t character) {
  std::string bytes;
  traits::encode(character, std::back_inserter(bytes));
  return bytes;
}

} // namespace troupe
