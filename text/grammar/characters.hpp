#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace troupe::shaping {

/// A range of characters that includes both ends.
using char_range = std::pair<char32_t, char32_t>;

/// A set of Unicode characters, which surrogates are not.
class char_set {
public:
  char_set() = default;
  explicit char_set(std::vector<char_range> ranges);

  static char_set all() { return ~char_set(); }
  /// The characters that stand for themselves in a JSON string.
  static char_set plain();

  char_set operator~() const;
  char_set operator|(const char_set& other) const;
  char_set operator&(const char_set& other) const { return ~(~*this | ~other); }
  auto operator<=>(const char_set&) const = default;

  [[nodiscard]] bool contains(char32_t character) const;
  /// The ranges, in order and with gaps between them.
  [[nodiscard]] const std::vector<char_range>& ranges() const { return ranges_; }

private:
  std::vector<char_range> ranges_;
};

/// A class in a pattern, as each kind of validator reads it. `\w` and `\d` are ASCII to JSON Schema
/// and Zod, but not to Pydantic.
struct character_class {
  char_set ecmascript;
  char_set unicode;

  character_class operator~() const { return {~ecmascript, ~unicode}; }
};

/// Finds a class such as `\d` by its letter.
std::optional<character_class> named_class(char32_t letter);

/// Finds the characters of a property, such as "Lu" or "Script=Greek", in some milliseconds.
std::optional<char_set> unicode_property(const std::string& name);

/// The byte strings that lie between these two at every position.
struct byte_ranges {
  std::string low;
  std::string high;
};

/// Returns ranges that together are exactly the UTF-8 of the characters.
std::vector<byte_ranges> to_utf8(const char_set& characters);

/// Decodes a text. Invalid bytes become U+FFFD.
std::u32string decode_utf8(std::string_view text);

} // namespace troupe::shaping
