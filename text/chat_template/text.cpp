#include "text/chat_template/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace troupe::jinja {
namespace {

bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0) != 0x80;
}

bool is_printable(int code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  const bool separator_or_other = category >= UTF8PROC_CATEGORY_ZS;
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && !separator_or_other);
}

std::string float_repr(double number) {
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_not_of("-0123456789") == std::string::npos)
    digits += ".0";
  return digits;
}

/// Python's repr().
class repr_writer {
public:
  explicit repr_writer(workspace& space) : space_(space), out_(space.new_text()) {}

  std::string_view write(const value& subject) {
    const workspace::level level(space_);
    if (subject.is<undefined>())
      out_ += "Undefined";
    else if (subject.is<none>())
      out_ += "None";
    else if (const auto* flag = subject.as<bool>())
      out_ += *flag ? "True" : "False";
    else if (const auto* whole = subject.as<integer>())
      out_ += fmt::format("{}", *whole);
    else if (const auto* number = subject.as<double>())
      out_ += float_repr(*number);
    else if (const auto* string = subject.as<text>())
      write_string(string->bytes);
    else if (const auto* entries = subject.as<const dict*>())
      write_dict(**entries);
    else if (const auto* items = subject.as<sequence>();
             items != nullptr && items->kind <= sequence_kind::tuple)
      write_sequence(*items);
    else
      fail("printing {} is not supported", describe(subject));
    return out_;
  }

private:
  void write_string(std::string_view rest) {
    space_.spend(rest.size());
    const bool double_quoted = rest.find('\'') != rest.npos && rest.find('"') == rest.npos;
    const char quote = double_quoted ? '"' : '\'';
    out_ += quote;
    while (!rest.empty()) {
      const auto [bytes, code] = take_character(rest);
      if (code == quote || code == '\\')
        out_.append("\\").append(bytes);
      else if (code == '\n' || code == '\r' || code == '\t')
        out_ += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
      else if (code < 0 || is_printable(code))
        out_ += bytes;
      else if (code < 0x100)
        out_ += fmt::format("\\x{:02x}", code);
      else if (code < 0x10000)
        out_ += fmt::format("\\u{:04x}", code);
      else
        out_ += fmt::format("\\U{:08x}", code);
    }
    out_ += quote;
  }

  void write_sequence(const sequence& items) {
    const bool is_list = items.kind == sequence_kind::list;
    out_ += is_list ? '[' : '(';
    for (std::size_t i = 0; i < items.size; ++i) {
      out_ += i > 0 ? ", " : "";
      write(items.first[i]);
    }
    out_ += is_list ? "]" : items.size == 1 ? ",)" : ")";
  }

  void write_dict(const dict& entries) {
    out_ += '{';
    for (std::size_t i = 0; i < entries.keys.size(); ++i) {
      out_ += i > 0 ? ", " : "";
      write(entries.keys[i]);
      out_ += ": ";
      write(entries.values[i]);
    }
    out_ += '}';
  }

  workspace& space_;
  std::pmr::string& out_;
};

/// Python's json.dumps, whose spacing and numbers no JSON library reproduces.
class json_writer {
public:
  json_writer(workspace& space, const json_style& style)
      : space_(space), style_(style), out_(space.new_text()) {}

  std::string_view write(const value& subject) {
    const workspace::level level(space_);
    if (subject.is<none>())
      out_ += "null";
    else if (const auto* flag = subject.as<bool>())
      out_ += *flag ? "true" : "false";
    else if (const auto* whole = subject.as<integer>())
      out_ += fmt::format("{}", *whole);
    else if (const auto* number = subject.as<double>())
      write_float(*number);
    else if (const auto* string = subject.as<text>())
      write_string(string->bytes);
    else if (const auto* entries = subject.as<const dict*>())
      write_dict(**entries);
    else if (const auto* items = subject.as<sequence>();
             items != nullptr && items->kind <= sequence_kind::tuple)
      write_members("[]", items->size, [&](std::size_t i) { write(items->first[i]); });
    else
      fail("cannot write JSON for {}", describe(subject));
    return out_;
  }

private:
  void write_float(double number) {
    if (std::isfinite(number))
      out_ += float_repr(number);
    else
      out_ += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(std::string_view rest) {
    constexpr std::string_view special = "\"\\\b\f\n\r\t";
    constexpr std::string_view letters = "\"\\bfnrt";
    space_.spend(rest.size());
    out_ += '"';
    while (!rest.empty()) {
      const auto [bytes, code] = take_character(rest);
      if (const std::size_t index = special.find(bytes[0]); index != special.npos)
        out_ += {'\\', letters[index]};
      else if (code < 0 || (code >= ' ' && (code <= '~' || !style_.ensure_ascii)))
        out_ += bytes;
      else if (code < 0x10000)
        out_ += fmt::format("\\u{:04x}", code);
      else
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10),
                            0xdc00 + (code & 0x3ff));
    }
    out_ += '"';
  }

  void write_dict(const dict& entries) {
    std::vector<value> keys(entries.keys.begin(), entries.keys.end());
    if (style_.sort_keys)
      std::stable_sort(keys.begin(), keys.end(), [&](const value& a, const value& b) {
        return std::is_lt(order(space_, a, b));
      });
    write_members("{}", keys.size(), [&](std::size_t i) {
      write_string(to_text(space_, keys[i]));
      out_ += style_.key_separator;
      write(*entries.find(space_, keys[i]));
    });
  }

  template <class Writer>
  void write_members(std::string_view brackets, std::size_t count, Writer write_member) {
    out_ += brackets[0];
    ++depth_;
    for (std::size_t i = 0; i < count; ++i) {
      out_ += i > 0 ? style_.item_separator : "";
      break_line();
      write_member(i);
    }
    --depth_;
    if (count > 0)
      break_line();
    out_ += brackets[1];
  }

  void break_line() {
    if (!style_.indent)
      return;
    space_.spend(depth_);
    out_ += '\n';
    for (std::size_t i = 0; i < depth_; ++i)
      out_ += *style_.indent;
  }

  workspace& space_;
  const json_style& style_;
  std::pmr::string& out_;
  std::size_t depth_ = 0;
};

} // namespace

character take_character(std::string_view& rest) {
  utf8proc_int32_t code_point = -1;
  const utf8proc_ssize_t size = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &code_point);
  const std::string_view bytes = rest.substr(0, size > 0 ? size : 1);
  rest.remove_prefix(bytes.size());
  return {bytes, code_point};
}

character take_last_character(std::string_view& rest) {
  std::size_t size = 1;
  while (size < std::min<std::size_t>(rest.size(), 4) &&
         !starts_character(rest[rest.size() - size]))
    ++size;
  const std::string_view bytes = rest.substr(rest.size() - size);
  rest.remove_suffix(size);
  std::string_view unread = bytes;
  return {bytes, take_character(unread).code_point};
}

std::size_t count_characters(std::string_view bytes) {
  return std::count_if(bytes.begin(), bytes.end(), starts_character);
}

std::size_t character_offset(std::string_view bytes, std::size_t index) {
  for (std::size_t offset = 0; offset < bytes.size(); ++offset)
    if (starts_character(bytes[offset]) && index-- == 0)
      return offset;
  return bytes.size();
}

bool is_space(int code_point) {
  const utf8proc_property_t& properties = *utf8proc_get_property(code_point);
  return properties.category == UTF8PROC_CATEGORY_ZS ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_B ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

std::string_view without_leading_space(std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty() && is_space(take_character(rest).code_point);)
    bytes = rest;
  return bytes;
}

std::string_view without_trailing_space(std::string_view bytes) {
  for (std::string_view rest = bytes;
       !rest.empty() && is_space(take_last_character(rest).code_point);)
    bytes = rest;
  return bytes;
}

std::size_t find_text(workspace& space, std::string_view whole, std::string_view part) {
  if (part.empty() || part.size() > whole.size())
    return part.empty() ? 0 : whole.npos;
  const auto* found =
      static_cast<const char*>(memmem(whole.data(), whole.size(), part.data(), part.size()));
  const std::size_t offset = found == nullptr ? whole.npos : found - whole.data();
  space.spend_on(whole.substr(0, offset));
  space.spend_on(part);
  return offset;
}

std::string_view to_text(workspace& space, const value& subject) {
  if (const auto* string = subject.as<text>())
    return string->bytes;
  const std::string_view written = subject.is<undefined>() ? "" : repr_writer(space).write(subject);
  if (subject.is<integer>()) // Some templates number their special tokens.
    space.trusted().add(written);
  return written;
}

std::string_view to_json(workspace& space, const value& subject, const json_style& style) {
  return json_writer(space, style).write(subject);
}

} // namespace troupe::jinja
