#include "cli/status/terminal_text.hpp"

#include "base/utf8.hpp"
#include "text/tokenizer/unicode.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

namespace troupe::cli {
namespace {

constexpr int widest_cell = 64;

bool is_shown(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF &&
         category != UTF8PROC_CATEGORY_ZL && category != UTF8PROC_CATEGORY_ZP;
}

std::string json_escape(utf8proc_int32_t code) {
  if (code < 0x10000)
    return fmt::format("\\u{:04x}", code);
  code -= 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + (code >> 10), 0xdc00 + (code & 0x3ff));
}

struct cell {
  std::string text;
  int width = 0;
};

cell make_cell(std::string_view content) {
  const std::string whole = printable(content);
  cell made;
  for (std::string_view rest = whole; !rest.empty();) {
    if (made.width >= widest_cell)
      return {made.text + "...", made.width + 3};
    made.text += tokenizing::first_character(rest);
    made.width += utf8proc_charwidth(tokenizing::take_code_point(rest));
  }
  return made;
}

} // namespace

std::string printable(std::string_view text) {
  const std::string valid = to_valid_utf8(text);
  std::string shown;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view bytes = tokenizing::first_character(rest);
    const tokenizing::code_point code = tokenizing::take_code_point(rest);
    shown += is_shown(code) ? std::string(bytes) : json_escape(code);
  }
  return shown;
}

std::string format_table(const std::vector<table_column>& columns,
                         const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::vector<cell>> lines(rows.size() + 1);
  std::vector<int> widths(columns.size());
  for (std::size_t line = 0; line < lines.size(); ++line)
    for (std::size_t column = 0; column < columns.size(); ++column) {
      lines[line].push_back(
          make_cell(line == 0 ? columns[column].heading : rows[line - 1].at(column)));
      widths[column] = std::max(widths[column], lines[line].back().width);
    }
  std::string table;
  for (const std::vector<cell>& line : lines) {
    for (std::size_t column = 0; column < columns.size(); ++column) {
      const auto& [text, width] = line[column];
      const std::string padding(widths[column] - width, ' ');
      table += columns[column].right_aligned ? padding + text : text + padding;
      table += "  ";
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

} // namespace troupe::cli
