#include "simulator/trace.hpp"

#include "base/files.hpp"
#include "base/utf8.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ctime>
#include <optional>
#include <utility>

namespace troupe::cli {
namespace {

using row = std::vector<std::string>;

constexpr int tokens_max = 100'000'000;
/// The latest arrival. Unix times fit, and so do their nanoseconds in 64 bits.
constexpr double seconds_max = 9e9;
/// With a wrong guess at the delimiter, one row may seem to run to the end of the file.
constexpr int header_row_max = 100;

struct trace_format {
  std::string_view arrival;
  std::string_view prompt;
  std::string_view output;
  bool has_dates;
};

constexpr std::array formats{trace_format{"arrival_timestamp", "prompt_size", "token_size", false},
                             trace_format{"TIMESTAMP", "ContextTokens", "GeneratedTokens", true}};

std::string trim(const std::string& text) {
  const std::size_t first = text.find_first_not_of(" \t");
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

/// Walks the rows of CSV text.
class csv_cursor {
public:
  explicit csv_cursor(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

  /// The line on which the next row begins.
  [[nodiscard]] int line() const { return line_; }

  /// The next row's cells, without the empty ones at its end.
  row next(char delimiter) {
    row cells(1);
    bool quoted = false;
    bool blank = true; // The last cell, so far.
    while (!at_end()) {
      const char c = take();
      if (c == '"' && quoted && rest_.starts_with('"')) {
        cells.back() += take();
        blank = false;
      } else if (c == '"' && (quoted || blank)) {
        quoted = !quoted;
      } else if (c == '\n' && !quoted) {
        break;
      } else if (c == delimiter && !quoted) {
        cells.emplace_back();
        blank = true;
      } else {
        cells.back() += c;
        blank = blank && (c == ' ' || c == '\t');
      }
    }
    if (quoted)
      throw std::invalid_argument("a quotation mark is never closed");
    std::ranges::transform(cells, cells.begin(), trim);
    while (!cells.empty() && cells.back().empty())
      cells.pop_back();
    return cells;
  }

private:
  /// Any system's line ending comes out as one line feed.
  char take() {
    const char c = rest_.front() == '\r' ? '\n' : rest_.front();
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    line_ += c == '\n' ? 1 : 0;
    return c;
  }

  std::string_view rest_;
  int line_ = 1;
};

/// "Prompt Size" and "prompt_size" are one name.
std::string plain_name(std::string_view name) {
  std::string plain;
  for (const unsigned char c : name)
    if (c != ' ' && c != '_' && c != '-')
      plain += static_cast<char>(std::tolower(c));
  return plain;
}

std::optional<std::size_t> find_column(const row& header, std::string_view name) {
  const auto found = std::ranges::find(header, plain_name(name), plain_name);
  if (found == header.end())
    return std::nullopt;
  if (std::ranges::count(header, plain_name(name), plain_name) > 1)
    throw std::invalid_argument(fmt::format("two columns are named {}", name));
  return found - header.begin();
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// A column may be formatted as "127.00" or "1.27E+02". In "127.000" the zeros could as well be
/// thousands, so it is refused.
std::optional<std::uint64_t> to_whole_number(std::string_view text) {
  if (text.find_first_of("Ee") != text.npos) {
    const double number = to_number<double>(text).value_or(-1);
    const bool whole = number >= 0 && number < 1e15 && number == std::floor(number);
    return whole ? std::optional(static_cast<std::uint64_t>(number)) : std::nullopt;
  }
  const std::size_t mark = std::min(text.find_first_of(".,"), text.size());
  const std::string_view decimals = text.substr(std::min(mark + 1, text.size()));
  if (decimals.size() == 3 || decimals.find_first_not_of('0') != decimals.npos)
    return std::nullopt;
  return to_number<std::uint64_t>(text.substr(0, mark));
}

/// Reads "2023-11-16 18:15:46.68", with an optional T and time zone, as a time since 1970.
std::optional<duration> to_date(std::string text) {
  std::ranges::replace(text, '/', '-');
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%d", &parts);
  if (rest != nullptr)
    rest = strptime(rest + (*rest == 'T' ? 1 : 0), " %H:%M:%S", &parts);
  if (rest == nullptr)
    return std::nullopt;
  double fraction = 0;
  if (*rest == '.' || *rest == ',') {
    const std::string digits(rest + 1, std::strspn(rest + 1, "0123456789"));
    fraction = to_number<double>("0." + digits).value_or(0);
    rest += 1 + digits.size();
  }
  if (*rest != '\0')
    rest = strptime(rest, " %z", &parts);
  const long zone = parts.tm_gmtoff; // timegm clears it.
  const std::chrono::year_month_day day =
      std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  const std::time_t seconds = timegm(&parts) - zone;
  if (rest != text.c_str() + text.size() || !day.ok() || seconds < 0 ||
      static_cast<double>(seconds) > seconds_max)
    return std::nullopt;
  return std::chrono::seconds(seconds) + duration(std::llround(fraction * 1e9));
}

/// Turns the rows under one header into requests. Throws std::invalid_argument with the cause.
class row_reader {
public:
  /// Reads one row, and returns a reader if it is a header.
  static std::optional<row_reader> from_header(csv_cursor& cursor) {
    const csv_cursor start = cursor;
    for (const char delimiter : {'\t', ';', ','}) {
      cursor = start;
      const row header = cursor.next(delimiter);
      for (const trace_format& format : formats)
        if (find_column(header, format.arrival) && find_column(header, format.prompt) &&
            find_column(header, format.output))
          return row_reader(header, delimiter, format);
    }
    return std::nullopt;
  }

  [[nodiscard]] bool has_dates() const { return format_.has_dates; }

  /// Reads one row, and adds its request unless it is blank or repeats the header.
  void read(csv_cursor& cursor, std::vector<trace_request>& requests) {
    const row cells = cursor.next(delimiter_);
    if (cells.empty() || cells == header_)
      return;
    if (cells.size() > header_.size())
      throw std::invalid_argument(fmt::format("the row has {} cells, and the header only {}",
                                              cells.size(), header_.size()));
    const auto cell = [&](std::size_t column) {
      return column < cells.size() ? cells[column] : "";
    };
    requests.push_back({.id = id_ ? id(cell(*id_)) : requests.size(),
                        .arrival = has_dates() ? date(cell(arrival_)) : seconds(cell(arrival_)),
                        .prompt_tokens = tokens(format_.prompt, cell(prompt_)),
                        .output_tokens = tokens(format_.output, cell(output_))});
  }

private:
  row_reader(const row& header, char delimiter, const trace_format& format)
      : header_(header), delimiter_(delimiter), format_(format),
        id_(find_column(header, "request_id")), arrival_(*find_column(header, format.arrival)),
        prompt_(*find_column(header, format.prompt)), output_(*find_column(header, format.output)) {
  }

  [[noreturn]] static void refuse(std::string_view column, const std::string& cell,
                                  std::string_view wanted) {
    throw std::invalid_argument(
        fmt::format("{} is \"{:.60}\", but must be {}", column, cell, wanted));
  }

  static std::uint64_t id(const std::string& cell) {
    const auto number = to_whole_number(cell);
    if (!number)
      refuse("request_id", cell, "a whole number, in digits alone");
    return *number;
  }

  static int tokens(std::string_view column, const std::string& cell) {
    const auto count = to_whole_number(cell);
    if (!count || *count < 1 || *count > tokens_max)
      refuse(column, cell, fmt::format("a count from 1 to {}, in digits alone", tokens_max));
    return static_cast<int>(*count);
  }

  [[nodiscard]] duration date(const std::string& cell) const {
    const auto time = to_date(cell);
    if (!time)
      refuse(format_.arrival, cell,
             "a time such as 2023-11-16 18:15:46.680; in a spreadsheet, give the column the format "
             "yyyy-mm-dd hh:mm:ss.000");
    return *time;
  }

  /// Spreadsheets separate cells with semicolons where the comma is the decimal mark.
  duration seconds(const std::string& cell) {
    std::string text = cell;
    if (const std::size_t mark = text.find_first_of(".,"); mark != text.npos && delimiter_ == ';') {
      if (decimal_mark_ != '\0' && decimal_mark_ != text[mark])
        refuse(format_.arrival, cell, "written with the same decimal mark as the rows above");
      decimal_mark_ = std::exchange(text[mark], '.');
    }
    const auto number = to_number<double>(text);
    if (!number || std::isnan(*number) || *number < 0 || *number > seconds_max)
      refuse(format_.arrival, cell, "a number of seconds, such as 1234.5");
    return duration(std::llround(*number * 1e9));
  }

  row header_;
  char delimiter_;
  trace_format format_;
  std::optional<std::size_t> id_;
  std::size_t arrival_;
  std::size_t prompt_;
  std::size_t output_;
  char decimal_mark_ = '\0';
};

} // namespace

std::vector<trace_request> read_trace(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  csv_cursor cursor(without_bom(text));
  std::optional<row_reader> reader;
  std::vector<trace_request> requests;
  for (std::int64_t rows = 0; !cursor.at_end() && (reader || rows < header_row_max); ++rows) {
    const int line = cursor.line();
    try {
      if (reader)
        reader->read(cursor, requests);
      else
        reader = row_reader::from_header(cursor);
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(fmt::format("{}, line {}: {}", path.string(), line, error.what()));
    }
  }
  if (!reader)
    throw std::runtime_error(fmt::format(
        "{}: no line names the columns arrival_timestamp, prompt_size and token_size, or "
        "TIMESTAMP, ContextTokens and GeneratedTokens; a trace is CSV in UTF-8, with its header "
        "in the first {} rows",
        path.string(), header_row_max));
  if (requests.empty())
    throw std::runtime_error(fmt::format("{}: no requests follow the header", path.string()));

  std::ranges::stable_sort(requests, {}, &trace_request::arrival);
  const duration origin = reader->has_dates() ? requests.front().arrival : duration();
  for (trace_request& request : requests)
    request.arrival -= origin;
  return requests;
}

} // namespace troupe::cli
