#pragma once

#include <compare>
#include <cstdint>

namespace troupe {

/// The layers [begin, end) of a model.
struct layer_range {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  [[nodiscard]] bool contains(layer_range other) const {
    return begin <= other.begin && other.begin < other.end && other.end <= end;
  }
  auto operator<=>(const layer_range&) const = default;
};

} // namespace troupe
