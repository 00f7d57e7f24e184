#include "text/tokenizer/unicode.hpp"

#include "base/ensure.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace troupe::tokenizing {
namespace {

constexpr auto nfc_options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool is_ascii(char byte) {
  return static_cast<unsigned char>(byte) < 0x80;
}

int combining_class(code_point point) {
  return utf8proc_get_property(point)->combining_class;
}

void append_nfc(std::string_view text, std::string& composed) {
  // utf8proc 2.8 deletes this vowel after a Hangul syllable. Nothing composes across it.
  constexpr code_point jungseong_o_yae = 0x11A7;
  std::vector<code_point> points;
  points.reserve(text.size());
  while (!text.empty())
    append_decomposed(take_code_point(text), points);
  order_marks(points);
  for (auto begin = points.begin(); begin != points.end();) {
    const auto end = std::find(begin + 1, points.end(), jungseong_o_yae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, nfc_options);
    std::for_each_n(begin, count, [&](code_point point) { append_code_point(point, composed); });
    begin = end;
  }
}

/// Printable Latin-1 stands for itself; the other 68 bytes take the code points from U+0100 on.
struct byte_alphabet {
  std::array<code_point, 256> letter_of{};
  std::array<std::optional<char>, 256 + 68> byte_of{};

  constexpr byte_alphabet() {
    code_point spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letter_of[byte] = printable ? byte : spare++;
      byte_of[letter_of[byte]] = std::optional(static_cast<char>(byte));
    }
  }
};

constexpr byte_alphabet alphabet;

} // namespace

std::size_t valid_utf8_length(std::string_view text) {
  auto rest = text;
  while (!rest.empty()) {
    code_point point = 0;
    const auto length =
        is_ascii(rest.front())
            ? 1
            : utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(rest.data()),
                               std::ssize(rest), &point);
    if (length < 0)
      break;
    rest.remove_prefix(length);
  }
  return text.size() - rest.size();
}

std::string_view last_character(std::string_view text) {
  if (text.empty())
    return text;
  const auto lead =
      std::find_if(text.rbegin(), text.rend(), [](char byte) { return (byte & 0xC0) != 0x80; });
  return {lead.base() - 1, text.end()};
}

void append_code_point(code_point point, std::string& text) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(),
              utf8proc_encode_char(point, reinterpret_cast<utf8proc_uint8_t*>(bytes.data())));
}

void append_decomposed(code_point point, std::vector<code_point>& points) {
  std::array<code_point, 8> parts{};
  const auto count =
      utf8proc_decompose_char(point, parts.data(), parts.size(), nfc_options, nullptr);
  ensure(count >= 0 && count <= std::ssize(parts), "a valid character decomposes into a few");
  points.insert(points.end(), parts.begin(), parts.begin() + count);
}

/// utf8proc's own decomposition orders marks by bubble sort, which a prompt could make run for
/// minutes.
void order_marks(std::vector<code_point>& points) {
  for (auto marks = points.begin(); marks != points.end();) {
    marks = std::find_if(marks, points.end(), combining_class);
    const auto end = std::find_if_not(marks, points.end(), combining_class);
    if (end - marks > 1)
      std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
}

std::string to_nfc(std::string_view text) {
  std::string composed;
  composed.reserve(text.size());
  for (auto done = text.begin(); done != text.end();) {
    // ASCII stays as it is, but for a last letter that marks may follow.
    auto begin = std::find_if_not(done, text.end(), is_ascii);
    const auto end = std::find_if(begin, text.end(), is_ascii);
    if (begin != done)
      --begin;
    composed.append(done, begin);
    append_nfc({begin, end}, composed);
    done = end;
  }
  return composed;
}

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const auto letter = alphabet.letter_of[static_cast<unsigned char>(byte)];
    if (letter < 0x80)
      spelling += byte;
    else
      append_code_point(letter, spelling);
  }
  return spelling;
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
  if (valid_utf8_length(spelling) < spelling.size()) // An earlier step may have made raw bytes.
    return std::nullopt;
  std::string bytes;
  while (!spelling.empty()) {
    const auto letter = static_cast<std::size_t>(take_code_point(spelling));
    if (letter >= alphabet.byte_of.size() || !alphabet.byte_of[letter])
      return std::nullopt;
    bytes += *alphabet.byte_of[letter];
  }
  return bytes;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  ensure(!from.empty(), "there is something to replace");
  std::string replaced;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced += text;
}

} // namespace troupe::tokenizing
