#include "actors/balancer/hop_table.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

constexpr double handling_seconds = 1e-4;
/// No better than 100 Mbit/s is assumed of a link in the moment before it is measured.
constexpr double unmeasured_bytes_per_s = 12.5e6;

} // namespace

hop_table::hop_table(std::span<const instance_record* const> records, const link_table& links)
    : size_(records.size()), hops_(size_ * size_) {
  duration longest{};
  double slowest = unmeasured_bytes_per_s;
  for (const instance_record* from : records)
    for (const instance_record* to : records) {
      const std::uint64_t one = from->instance.node;
      const std::uint64_t other = to->instance.node;
      longest = std::max(longest, links.round_trip(one, other).value_or(longest));
      slowest = std::min(slowest, links.bytes_per_s(one, other).value_or(slowest));
    }

  for (std::size_t from = 0; from < size_; ++from)
    for (std::size_t to = 0; to < size_; ++to) {
      const std::uint64_t one = records[from]->instance.node;
      const std::uint64_t other = records[to]->instance.node;
      hop& way = hops_[from * size_ + to];
      if (one == other)
        way.seconds = from == to ? 0 : static_cast<float>(handling_seconds);
      else if (links.is_cut(one, other))
        way.seconds = HUGE_VALF;
      else
        way = {static_cast<float>(to_seconds(links.round_trip(one, other).value_or(longest)) / 2 +
                                  handling_seconds),
               static_cast<float>(records[from]->generator().row_bytes /
                                  links.bytes_per_s(one, other).value_or(slowest))};
    }
}

void hop_table::cut(std::size_t one, std::size_t other) {
  hops_[one * size_ + other].seconds = hops_[other * size_ + one].seconds = HUGE_VALF;
}

bool hop_table::is_cut(std::size_t from, std::size_t to) const {
  return std::isinf(seconds(from, to));
}

} // namespace troupe
