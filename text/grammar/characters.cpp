#include "text/grammar/characters.hpp"

#include "base/utf8.hpp"

#include <boost/nowide/utf/convert.hpp>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <memory>

namespace troupe::shaping {
namespace {

constexpr char32_t last_character = 0x10FFFF;

void add_utf8(char32_t low, char32_t high, std::vector<byte_ranges>& out) {
  const auto split_after = [&](char32_t middle) {
    add_utf8(low, middle, out);
    add_utf8(middle + 1, high, out);
  };
  for (const char32_t longest : {U'\x7F', U'\x7FF', U'\xFFFF'})
    if (low <= longest && longest < high)
      return split_after(longest);
  // Where an earlier byte varies, the later ones must run through all their values.
  for (const char32_t later : {U'\x3F', U'\xFFF', U'\x3FFFF'})
    if (high > 0x7F && (low | later) != (high | later)) {
      if ((low & later) != 0)
        return split_after(low | later);
      if ((high & later) != later)
        return split_after((high & ~later) - 1);
    }
  out.push_back({encode_utf8(low), encode_utf8(high)});
}

/// PCRE2 knows a general category only by its short name.
std::string short_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> categories{{"Letter", "L"},
                                                                       {"Cased_Letter", "L&"},
                                                                       {"Uppercase_Letter", "Lu"},
                                                                       {"Lowercase_Letter", "Ll"},
                                                                       {"Titlecase_Letter", "Lt"},
                                                                       {"Modifier_Letter", "Lm"},
                                                                       {"Other_Letter", "Lo"},
                                                                       {"Mark", "M"},
                                                                       {"Nonspacing_Mark", "Mn"},
                                                                       {"Number", "N"},
                                                                       {"Decimal_Number", "Nd"},
                                                                       {"Punctuation", "P"},
                                                                       {"Dash_Punctuation", "Pd"},
                                                                       {"Symbol", "S"},
                                                                       {"Currency_Symbol", "Sc"},
                                                                       {"Math_Symbol", "Sm"},
                                                                       {"Separator", "Z"},
                                                                       {"Space_Separator", "Zs"},
                                                                       {"Control", "Cc"}};
  if (name.starts_with("General_Category=") || name.starts_with("gc="))
    name.remove_prefix(name.find('=') + 1);
  const auto found = categories.find(name);
  return std::string(found != categories.end() ? found->second : name);
}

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

char_set::char_set(std::vector<char_range> ranges) {
  std::ranges::sort(ranges);
  std::vector<char_range> joined;
  for (const auto& [low, high] : ranges)
    if (!joined.empty() && low <= joined.back().second + 1)
      joined.back().second = std::max(joined.back().second, high);
    else
      joined.emplace_back(low, high);
  for (const auto& [low, high] : joined)
    for (const auto& [first, last] : {char_range{0, 0xD7FF}, char_range{0xE000, last_character}})
      if (low <= last && first <= high)
        ranges_.emplace_back(std::max(low, first), std::min(high, last));
}

char_set char_set::plain() {
  return ~char_set({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
}

char_set char_set::operator~() const {
  std::vector<char_range> gaps;
  char32_t next = 0;
  for (const auto& [low, high] : ranges_) {
    if (next < low)
      gaps.emplace_back(next, low - 1);
    next = high + 1;
  }
  if (next <= last_character)
    gaps.emplace_back(next, last_character);
  return char_set(std::move(gaps));
}

char_set char_set::operator|(const char_set& other) const {
  std::vector<char_range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return char_set(std::move(both));
}

bool char_set::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &char_range::second);
  return found != ranges_.end() && found->first <= character;
}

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

/// PCRE2 has the tables, and shows them only by matching.
std::optional<char_set> unicode_property(const std::string& name) {
  const std::string source = "\\p{" + short_name(name) + "}++";
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF, &error,
                    &offset, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!code || !match)
    return std::nullopt;
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  std::string every;
  const char_set all = char_set::all();
  for (const auto& [low, high] : all.ranges())
    for (char32_t each = low; each <= high; ++each)
      every += encode_utf8(each);
  std::vector<char_range> ranges;
  const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
  for (offset = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(every.data()), every.size(),
                               offset, PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;
       offset = span[1]) {
    const std::u32string run =
        decode_utf8(std::string_view(every).substr(span[0], span[1] - span[0]));
    ranges.emplace_back(run.front(), run.back());
  }
  return char_set(std::move(ranges));
}

std::vector<byte_ranges> to_utf8(const char_set& characters) {
  std::vector<byte_ranges> out;
  for (const auto& [low, high] : characters.ranges())
    add_utf8(low, high, out);
  return out;
}

std::u32string decode_utf8(std::string_view text) {
  return boost::nowide::utf::convert_string<char32_t>(text.data(), text.data() + text.size());
}

} // namespace troupe::shaping
