#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace troupe::cli {

/// There must be at least one value.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

} // namespace troupe::cli
