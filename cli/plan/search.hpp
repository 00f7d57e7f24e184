#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace troupe::cli {

/// How many nodes of each pool.
using node_counts = std::vector<std::uint32_t>;

/// How a cluster does: the largest ratio of a figure to its target, so up to 1 is good enough.
/// Never given a cluster without a node.
using strain_function = std::function<double(const node_counts&)>;

struct pool_offer {
  std::uint32_t most = 0;
  double cost = 0;
};

struct verdict {
  node_counts cluster;
  /// What is left of it after the worst loss.
  node_counts survivors;
  double strain = 0;

  [[nodiscard]] bool meets() const { return strain <= 1; }
};

double cost_of(const std::vector<pool_offer>& pools, const node_counts& cluster);

/// Every cluster that can be left when `lost` nodes go.
std::vector<node_counts> after_losses(const node_counts& cluster, std::uint32_t lost);

/// The cheapest cluster that meets the targets with any `lost` nodes gone, and on a tie the
/// smallest; or else the nearest miss. Assumes that a cluster which misses would also miss with
/// fewer nodes of the same pools. It assumes nothing of leaving a pool out, since a slow one can do
/// harm. Throws std::runtime_error if there is no cluster to try, or too many.
verdict find_cheapest(const std::vector<pool_offer>& pools, std::uint32_t lost,
                      const strain_function& strain_of);

constexpr double lowest_scale = 1.0 / 16;
constexpr double highest_scale = 256;

/// The highest scale between those two that `holds`, to within 2%; nothing if the lowest does not.
std::optional<double> find_highest_scale(const std::function<bool(double)>& holds);

} // namespace troupe::cli
