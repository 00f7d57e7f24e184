#include "text/grammar/character_classes.hpp"

#include <utf8proc.h>

namespace troupe::shaping {
namespace {

character_class digits() {
  static const char_set of_any_script = [] {
    std::vector<char_range> found;
    for (char32_t each = 0; each < 0x20000; ++each)
      if (utf8proc_category(static_cast<utf8proc_int32_t>(each)) == UTF8PROC_CATEGORY_ND)
        found.emplace_back(each, each);
    return char_set(std::move(found));
  }();
  return {char_set({{'0', '9'}}), of_any_script};
}

/// The exact set would take a thousand transitions wherever it is used. So beyond ASCII, all counts
/// as a word's but the usual punctuation, symbols and emoji.
character_class word_characters() {
  const char_set ascii({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}, {'_', '_'}});
  const char_set no_letters({{0, 0xA9},
                             {0xAB, 0xB1},
                             {0xB6, 0xB8},
                             {0xBB, 0xBB},
                             {0xBF, 0xBF},
                             {0xD7, 0xD7},
                             {0xF7, 0xF7},
                             {0x2010, 0x203E},
                             {0x20A0, 0x20BF},
                             {0x2190, 0x23FF},
                             {0x2500, 0x2775},
                             {0x3000, 0x3004},
                             {0x1F300, 0x1FAFF}});
  return {ascii, ascii | ~no_letters};
}

character_class blanks() {
  const char_set common({{'\t', '\r'},
                         {' ', ' '},
                         {0xA0, 0xA0},
                         {0x1680, 0x1680},
                         {0x2000, 0x200A},
                         {0x2028, 0x2029},
                         {0x202F, 0x202F},
                         {0x205F, 0x205F},
                         {0x3000, 0x3000}});
  return {common | char_set({{0xFEFF, 0xFEFF}}), common | char_set({{0x1C, 0x1F}, {0x85, 0x85}})};
}

} // namespace

std::optional<character_class> named_class(char32_t letter) {
  switch (letter) {
  case 'd':
    return digits();
  case 'D':
    return ~digits();
  case 'w':
    return word_characters();
  case 'W':
    return ~word_characters();
  case 's':
    return blanks();
  case 'S':
    return ~blanks();
  default:
    return std::nullopt;
  }
}

} // namespace troupe::shaping
