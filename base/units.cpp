#include "base/units.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <stdexcept>

namespace troupe {
namespace {

struct unit {
  std::string_view name;
  double factor;
  std::array<std::string_view, 2> aliases{};
};

constexpr std::array<unit, 9> size_units{{{"B", 1},
                                          {"KiB", 0x1p10, {"K", "Ki"}},
                                          {"MiB", 0x1p20, {"M", "Mi"}},
                                          {"GiB", 0x1p30, {"G", "Gi"}},
                                          {"TiB", 0x1p40, {"T", "Ti"}},
                                          {"kB", 1e3},
                                          {"MB", 1e6},
                                          {"GB", 1e9},
                                          {"TB", 1e12}}};
constexpr std::size_t binary_size_units = 5;

constexpr std::array<unit, 6> time_units{{{"us", 1e3},
                                          {"ms", 1e6},
                                          {"s", 1e9, {"sec", "seconds"}},
                                          {"m", 60e9},
                                          {"min", 60e9, {"mins", "minutes"}},
                                          {"h", 3600e9, {"hr", "hours"}}}};

/// The largest size or time, which leaves room to add a duration to a clock reading.
constexpr double largest_quantity = 1e18;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::int64_t parse_quantity(std::string_view text, std::span<const unit> units, const char* kind) {
  text = trimmed(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  const std::string_view suffix = trimmed({rest, text.end()});
  std::string names;
  const auto is_given = [suffix](std::string_view name) {
    return !name.empty() &&
           std::ranges::equal(suffix, name, [](unsigned char left, unsigned char right) {
             return std::tolower(left) == std::tolower(right);
           });
  };
  for (const unit& candidate : units) {
    const bool matches =
        is_given(candidate.name) || std::ranges::any_of(candidate.aliases, is_given);
    if (matches && error == std::errc{} && number >= 0) {
      if (number * candidate.factor > largest_quantity)
        throw std::invalid_argument(fmt::format("'{}' is too large", text));
      return std::llround(number * candidate.factor);
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", candidate.name);
  }
  throw std::invalid_argument(
      fmt::format("'{}' is not a {}: write a number and one of {}", text, kind, names));
}

} // namespace

std::uint64_t parse_size(std::string_view text) {
  return static_cast<std::uint64_t>(parse_quantity(text, size_units, "size"));
}

duration parse_duration(std::string_view text) {
  return duration(parse_quantity(text, time_units, "time"));
}

std::string format_size(std::uint64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  std::size_t chosen = 0;
  while (chosen + 1 < binary_size_units && amount >= size_units[chosen + 1].factor)
    ++chosen;
  return fmt::format("{:.{}f} {}", amount / size_units[chosen].factor, chosen == 0 ? 0 : 1,
                     size_units[chosen].name);
}

std::string format_duration(duration time) {
  const double seconds = to_seconds(time);
  return seconds < 1 ? fmt::format("{:.4g} ms", seconds * 1e3) : fmt::format("{:.4g} s", seconds);
}

} // namespace troupe
