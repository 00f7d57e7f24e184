#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace troupe::net {

/// Finds the lines of server-sent events, however their bytes are cut. A line ends with LF, CRLF or
/// CR, and an empty one ends an event.
class event_line_reader {
public:
  /// Removes the next line from `bytes`, and returns it until the next call. If they end first, it
  /// keeps the line's start and returns nothing.
  std::optional<std::string_view> take(std::string_view& bytes) {
    if (bytes.empty())
      return std::nullopt;
    if (ending_ != 0)
      line_.clear();
    if (std::exchange(ending_, 0) == '\r' && bytes.starts_with('\n'))
      bytes.remove_prefix(1);
    const auto* end = std::ranges::find_if(bytes, [](char c) { return c == '\r' || c == '\n'; });
    line_.append(bytes.begin(), end);
    if (end != bytes.end())
      ending_ = *end++;
    bytes = {end, bytes.end()};
    return ending_ != 0 ? std::optional<std::string_view>(line_) : std::nullopt;
  }

  /// The start of a line whose end has not come.
  [[nodiscard]] std::string_view unfinished() const {
    return ending_ != 0 ? std::string_view() : line_;
  }

private:
  std::string line_;
  /// The byte that ended `line_`, or 0 while it is unfinished.
  char ending_ = 0;
};

/// Returns the value of a `data:` line, and nothing for any other line.
inline std::optional<std::string_view> event_data(std::string_view line) {
  if (!line.starts_with("data:"))
    return std::nullopt;
  return line.substr(line.starts_with("data: ") ? 6 : 5);
}

} // namespace troupe::net
