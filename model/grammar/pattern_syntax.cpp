#include "model/grammar/pattern_syntax.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::shaping {
namespace {

using kind = pattern_syntax::kind;

constexpr unsigned deepest_group = 32;
constexpr std::size_t longest_pattern = 16384;

char_set only(char32_t character) {
  return char_set({{character, character}});
}

std::optional<char_set> named_class(char32_t letter) {
  switch (letter) {
  case 'd':
    return char_set({{'0', '9'}});
  case 'w':
    return char_set({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}, {'_', '_'}});
  case 's':
    return char_set({{'\t', '\r'},
                     {' ', ' '},
                     {0xA0, 0xA0},
                     {0x1680, 0x1680},
                     {0x2000, 0x200A},
                     {0x2028, 0x2029},
                     {0x202F, 0x202F},
                     {0x205F, 0x205F},
                     {0x3000, 0x3000},
                     {0xFEFF, 0xFEFF}});
  case 'D':
  case 'W':
  case 'S':
    return ~*named_class(letter - 'A' + 'a');
  default:
    return std::nullopt;
  }
}

class parser {
public:
  parser(std::string_view pattern, pattern_reader& reader)
      : text_(decode_utf8(pattern)), rest_(text_), reader_(reader) {}

  pattern_syntax whole() {
    pattern_syntax read = choice(0);
    if (!rest_.empty())
      malformed("a ')' closes nothing");
    return read;
  }

private:
  [[noreturn]] static void malformed(std::string_view why) {
    throw refusal(fmt::format("is not a valid regular expression: {}", why));
  }
  [[noreturn]] static void unsupported(std::string_view what) {
    throw refusal(fmt::format("uses {}, which is not supported", what));
  }

  bool take(std::u32string_view expected) {
    const bool found = rest_.starts_with(expected);
    rest_.remove_prefix(found ? expected.size() : 0);
    return found;
  }

  char32_t next() {
    if (rest_.empty())
      malformed("it ends too early");
    reader_.work.charge(4);
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  pattern_syntax choice(unsigned depth) {
    if (depth > deepest_group)
      throw refusal(fmt::format("nests groups deeper than the limit of {}", deepest_group));
    pattern_syntax made{kind::choice};
    do {
      pattern_syntax& sequence = made.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')')
        sequence.parts.push_back(repeated(atom(depth)));
    } while (take(U"|"));
    return made;
  }

  pattern_syntax repeated(pattern_syntax part) {
    pattern_syntax made{kind::repeat};
    if (take(U"+"))
      made.least = 1;
    else if (take(U"?"))
      made.most = 1;
    else if (!take(U"*") && !take_counts(made))
      return part;
    take(U"?"); // Laziness does not change whether a pattern matches.
    made.parts.push_back(std::move(part));
    return made;
  }

  /// A brace that starts no count is an ordinary character.
  bool take_counts(pattern_syntax& repeat) {
    const std::u32string_view before = rest_;
    if (take(U"{")) {
      const std::optional<std::uint32_t> least = count();
      const bool open = take(U",");
      repeat.least = least.value_or(0);
      repeat.most = open ? count().value_or(unlimited) : repeat.least;
      if ((least || open) && take(U"}")) {
        if (repeat.least > repeat.most)
          malformed("a count's numbers are out of order");
        return true;
      }
    }
    rest_ = before;
    return false;
  }

  std::optional<std::uint32_t> count() {
    std::optional<std::uint32_t> number;
    while (!rest_.empty() && rest_.front() >= '0' && rest_.front() <= '9')
      number = std::min(number.value_or(0), 100'000'000U) * 10 + (next() - '0');
    return number;
  }

  pattern_syntax atom(unsigned depth) {
    if (take(U"^") || take(U"\\A"))
      return {kind::start};
    if (take(U"$") || take(U"\\Z") || take(U"\\z"))
      return {kind::end};
    if (take(U"("))
      return group(depth);
    if (take(U"["))
      return {kind::character, {}, bracketed()};
    if (take(U"."))
      return {kind::character, {}, ~char_set({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    if (take(U"*") || take(U"+") || take(U"?"))
      malformed("there is nothing to repeat");
    if (take(U"\\b") || take(U"\\B"))
      unsupported("a word boundary");
    const std::optional<char_set> several = take_class();
    return {kind::character, {}, several ? *several : only(character())};
  }

  pattern_syntax group(unsigned depth) {
    pattern_syntax made;
    if (take(U"?=")) {
      made.what = kind::ahead;
    } else if (take(U"?!")) {
      made.what = kind::not_ahead;
    } else if (take(U"?<=") || take(U"?<!")) {
      unsupported("a lookbehind");
    } else if (take(U"?<") || take(U"?P<")) {
      while (next() != '>') {
      }
    } else if (!take(U"?:") && take(U"?")) {
      unsupported("a flag or special group, '(?'");
    }
    made.parts.push_back(choice(depth + 1));
    if (!take(U")"))
      malformed("a '(' is not closed");
    return made;
  }

  char_set bracketed() {
    const bool negated = take(U"^");
    std::vector<char_range> ranges;
    while (!take(U"]")) {
      if (rest_.starts_with(U"[:"))
        unsupported("a POSIX class");
      if (const std::optional<char_set> several = take_class()) {
        ranges.insert(ranges.end(), several->ranges().begin(), several->ranges().end());
        continue;
      }
      const char32_t low = character();
      ranges.emplace_back(low, low);
      if (rest_.starts_with(U"-]") || !take(U"-"))
        continue;
      const std::u32string_view after_dash = rest_;
      if (take_class()) { // As in [a-\d], where the dash is only a dash.
        ranges.emplace_back('-', '-');
        rest_ = after_dash;
        continue;
      }
      ranges.back().second = character();
      if (ranges.back().second < low)
        malformed("a range is out of order");
    }
    const char_set listed(std::move(ranges));
    return negated ? ~listed : listed;
  }

  std::optional<char_set> take_class() {
    if (rest_.size() < 2 || rest_[0] != '\\')
      return std::nullopt;
    std::optional<char_set> found = named_class(rest_[1]);
    if (found)
      rest_.remove_prefix(2);
    else if (take(U"\\p{"))
      found = property();
    else if (take(U"\\P{"))
      found = ~property();
    reader_.work.charge(found ? found->ranges().size() : 0);
    return found;
  }

  const char_set& property() {
    std::string name;
    for (char32_t letter = next(); letter != '}'; letter = next()) {
      if (name.size() > 40 || (letter != '=' && !named_class('w')->contains(letter)))
        malformed("a Unicode property has no name");
      name += static_cast<char>(letter);
    }
    return reader_.property(name);
  }

  char32_t character() {
    if (!take(U"\\"))
      return next();
    const char32_t letter = next();
    if (const std::size_t control = std::u32string_view(U"btnvfr").find(letter);
        control != std::u32string_view::npos)
      return static_cast<char32_t>('\b' + control);
    if (letter == 'x' || letter == 'u')
      return take(U"{") ? braced_hex() : letter == 'x' ? hex(2) : utf16();
    if (letter == '0' && !count())
      return 0;
    if (letter == 'k' || (letter >= '0' && letter <= '9'))
      unsupported("a backreference");
    if (letter != '_' && named_class('w')->contains(letter))
      unsupported(fmt::format("the escape \\{}", static_cast<char>(letter)));
    return letter;
  }

  char32_t hex(unsigned digits) {
    char32_t number = 0;
    for (; digits > 0; --digits) {
      const std::size_t place = std::u32string_view(U"0123456789abcdefABCDEF").find(next());
      if (place == std::u32string_view::npos)
        malformed("an escape lacks a hexadecimal digit");
      number = number * 16 + static_cast<char32_t>(place < 16 ? place : place - 6);
    }
    return number;
  }

  char32_t braced_hex() {
    char32_t number = 0;
    do {
      number = number * 16 + hex(1);
      if (number > 0x10FFFF)
        malformed("an escape is beyond Unicode");
    } while (!take(U"}"));
    return number;
  }

  char32_t utf16() {
    const char32_t first = hex(4);
    if (first < 0xD800 || first > 0xDFFF)
      return first;
    const char32_t second = first < 0xDC00 && take(U"\\u") ? hex(4) : 0;
    if (second < 0xDC00 || second > 0xDFFF)
      unsupported("half of a surrogate pair");
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
  }

  std::u32string text_;
  std::u32string_view rest_;
  pattern_reader& reader_;
};

} // namespace

pattern_syntax pattern_reader::read(std::string_view pattern) {
  if (pattern.size() > longest_pattern)
    throw refusal(fmt::format("is longer than the limit of {} bytes", longest_pattern));
  return parser(pattern, *this).whole();
}

const char_set& pattern_reader::property(const std::string& name) {
  if (const auto found = properties_.find(name); found != properties_.end())
    return found->second;
  work.charge(500'000);
  std::optional<char_set> characters = unicode_property(name);
  if (!characters)
    throw refusal(fmt::format("uses the Unicode property {}, which is not supported", name));
  return properties_.emplace(name, std::move(*characters)).first->second;
}

} // namespace troupe::shaping
