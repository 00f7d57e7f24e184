#include "text/tokenizer/bert_text.hpp"

#include "text/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace troupe::tokenizing {
namespace {

struct range {
  code_point first;
  code_point last;
};

/// Whether `point` lies in one of `ranges`, which are in order.
template <std::size_t Count>
bool is_among(const std::array<range, Count>& ranges, code_point point) {
  const auto found = std::ranges::lower_bound(ranges, point, {}, &range::last);
  return found != ranges.end() && found->first <= point;
}

bool is_ideograph(code_point point) {
  // `tokenizers` starts Extension E at 2B920, where Unicode has 2B820.
  static constexpr auto blocks = std::to_array<range>({{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}});
  return is_among(blocks, point);
}

/// A character's category in the older tables of `tokenizers`, as far as the rules can tell.
utf8proc_category_t category_of(code_point point) {
  // The marks, punctuation and format characters in these came later, up to Unicode 15.
  static constexpr auto later = std::to_array<range>(
      {{0x61D, 0x61D},     {0x7FD, 0x7FD},     {0x890, 0x8E2},     {0x9FD, 0x9FE},
       {0xA76, 0xA76},     {0xAFA, 0xAFF},     {0xB55, 0xB55},     {0xC04, 0xC3C},
       {0xC77, 0xC77},     {0xC84, 0xC84},     {0xD00, 0xD00},     {0xD3B, 0xD3C},
       {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x180F, 0x1886},
       {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
       {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
       {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
       {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E}, {0x11660, 0x1166C},
       {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455}, {0x16E97, 0x16F4F},
       {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F}});
  if (point == 0x166D || point == 0x111C9)
    return UTF8PROC_CATEGORY_PO;
  if (point == 0x1734)
    return UTF8PROC_CATEGORY_MN;
  const auto category = utf8proc_category(point);
  const bool letter = category <= UTF8PROC_CATEGORY_LO;
  return letter || is_among(later, point) ? UTF8PROC_CATEGORY_LO : category;
}

bool is_white_space(code_point point) {
  if (point <= 0x85)
    return point == ' ' || (point >= '\t' && point <= '\r') || point == 0x85;
  const auto category = category_of(point);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_dropped(code_point point) {
  if (point < 0x80)
    return point == 0x7F || (point < ' ' && point != '\t' && point != '\n' && point != '\r');
  return point == 0xFFFD || category_of(point) >= UTF8PROC_CATEGORY_CC;
}

bool is_punctuation(code_point point) {
  if (point < 0x80) {
    const bool letter = (point | 0x20) >= 'a' && (point | 0x20) <= 'z';
    return !letter && point > ' ' && point < 0x7F && (point < '0' || point > '9');
  }
  const auto category = category_of(point);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

void append_lower_case(code_point point, std::string& text) {
  append_code_point(utf8proc_tolower(point), text);
  if (point == 0x130) // The one letter whose lower case is two characters.
    append_code_point(0x307, text);
}

} // namespace

std::string bert_normalizer::operator()(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  // The characters since the last ASCII one, across which no mark is reordered.
  std::vector<code_point> run;
  const auto end_run = [&] {
    if (strips_accents) {
      order_marks(run);
      std::erase_if(run,
                    [](code_point point) { return category_of(point) == UTF8PROC_CATEGORY_MN; });
    }
    for (const code_point point : run)
      (lowers_case ? append_lower_case : append_code_point)(point, result);
    run.clear();
  };
  while (!text.empty()) {
    code_point point = take_code_point(text);
    if (cleans && is_dropped(point))
      continue;
    if (cleans && is_white_space(point))
      point = ' ';
    if (point < 0x80) {
      if (!run.empty())
        end_run();
      result +=
          static_cast<char>(lowers_case && point >= 'A' && point <= 'Z' ? point | 0x20 : point);
      continue;
    }
    const bool apart = parts_ideographs && is_ideograph(point);
    if (apart)
      run.push_back(' ');
    if (strips_accents)
      append_decomposed(point, run);
    else
      run.push_back(point);
    if (apart)
      run.push_back(' ');
  }
  end_run();
  return result;
}

void split_as_bert(piece text, const piece_sink& word) {
  std::size_t begin = 0;
  for (std::string_view rest = text.text; !rest.empty();) {
    const std::size_t at = text.text.size() - rest.size();
    const code_point point = take_code_point(rest);
    const bool space = is_white_space(point);
    if (!space && !is_punctuation(point))
      continue;
    word(text.part(begin, at));
    begin = text.text.size() - rest.size();
    if (!space)
      word(text.part(at, begin));
  }
  word(text.part(begin, text.text.size()));
}

} // namespace troupe::tokenizing
