#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

/// Spells out, as JSON's \uXXXX, what a terminal would obey or hide rather than show: control
/// characters, line separators, and format characters such as those that reverse text. So one line
/// of JSON keeps its value.
std::string printable(std::string_view text);

struct table_column {
  std::string_view heading;
  bool right_aligned = false;
};

/// Lines up rows of any text under their headings. Cells are made printable, and long ones are cut.
std::string format_table(const std::vector<table_column>& columns,
                         const std::vector<std::vector<std::string>>& rows);

} // namespace troupe::cli
