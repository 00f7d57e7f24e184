#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace troupe::cli {

/// A cluster, as the number of nodes of each pool.
using node_counts = std::vector<std::uint32_t>;

/// How a cluster does: the largest ratio of a figure to its target, so up to 1 is good enough.
/// Never given a cluster without a node.
using strain_function = std::function<double(const node_counts&)>;

struct pool_offer {
  std::uint32_t most = 0;
  double cost = 0;
  /// Whether its nodes feed other pools, or are fed by them. More of them may then do worse, by
  /// crowding the next pool or by ending a loan of nodes between the two.
  bool is_specialised = false;
};

struct verdict {
  node_counts cluster;
  /// What is left of the cluster after the worst loss.
  node_counts survivors;
  double strain = 0;

  [[nodiscard]] bool meets() const { return strain <= 1; }
};

double cost_of(const std::vector<pool_offer>& pools, const node_counts& cluster);

/// Every cluster that can be left when `lost` nodes go.
std::vector<node_counts> after_losses(const node_counts& cluster, std::uint32_t lost);

/// The cheapest cluster that meets the targets with any `lost` nodes gone, and on a tie the
/// smallest, and then the best split among specialised pools; or else the nearest miss. Assumes
/// that a cluster which misses would also miss with fewer nodes of the same pools, but for
/// specialised ones. It assumes nothing of leaving a pool out, since a slow one can do harm. Throws
/// std::runtime_error if there is no cluster to try, or too many.
verdict find_cheapest(const std::vector<pool_offer>& pools, std::uint32_t lost,
                      const strain_function& strain_of);

constexpr double lowest_scale = 1.0 / 16;
constexpr double highest_scale = 256;

/// Finds the highest scale that `holds`, to within 2%; nothing if `lowest_scale` does not.
std::optional<double> find_highest_scale(const std::function<bool(double)>& holds);

struct held_split {
  /// The nodes of the first of two pools; the second has the rest.
  std::uint32_t first = 0;
  std::optional<double> scale;
};

/// The split of `nodes` nodes, at least one on each side, that holds the highest scale; `given`
/// unless another holds 2% more. Up to 17 nodes it tries every split, and beyond that ever finer
/// steps around the best.
held_split find_best_split(std::uint32_t nodes, held_split given,
                           const std::function<bool(std::uint32_t first, double scale)>& holds);

} // namespace troupe::cli
