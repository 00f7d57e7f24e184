#include "cli/plan/search.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

namespace troupe::cli {
namespace {

constexpr double most_clusters = 200'000;
/// The limit on mixes of specialised pools, each of which may have to be simulated.
constexpr double most_specialised_choices = 2'500;
constexpr double scale_precision = 1.02;

std::uint32_t total(const node_counts& cluster) {
  return std::reduce(cluster.begin(), cluster.end());
}

/// Calls `visit` with every choice of counts from none up to `most`.
void for_each_part(const node_counts& most, const std::function<void(const node_counts&)>& visit) {
  for (node_counts part(most.size());;) {
    visit(part);
    std::size_t pool = 0;
    for (; pool < part.size() && part[pool] == most[pool]; ++pool)
      part[pool] = 0;
    if (pool == part.size())
      return;
    ++part[pool];
  }
}

/// Whether losing `lost` nodes can leave `cluster` with the pools of `miss`: no more of each, and
/// just as many of each specialised one.
bool can_fall_to(const std::vector<pool_offer>& pools, const node_counts& cluster,
                 std::uint32_t lost, const node_counts& miss) {
  std::uint32_t excess = 0;
  std::uint32_t kept = 0;
  for (std::size_t i = 0; i < miss.size(); ++i) {
    const std::uint32_t least = pools[i].is_specialised ? miss[i] : std::min(miss[i], 1U);
    if (cluster[i] < least)
      return false;
    kept += least;
    excess += cluster[i] - std::min(cluster[i], miss[i]);
  }
  return excess <= lost && total(cluster) >= lost + kept;
}

/// Whether the two have the same cost and size, and differ in specialised pools alone.
bool is_other_split(const std::vector<pool_offer>& pools, const node_counts& one,
                    const node_counts& other) {
  for (std::size_t i = 0; i < pools.size(); ++i)
    if (!pools[i].is_specialised && one[i] != other[i])
      return false;
  const double cost = cost_of(pools, one);
  return total(one) == total(other) && std::abs(cost_of(pools, other) - cost) <= cost * 1e-12;
}

/// Lists the clusters to consider, cheapest first.
std::vector<node_counts> list_clusters(const std::vector<pool_offer>& pools, std::uint32_t lost) {
  node_counts most;
  double choices = 1;
  double specialised_choices = 1;
  for (const pool_offer& pool : pools) {
    most.push_back(pool.most);
    choices *= pool.most + 1;
    specialised_choices *= pool.is_specialised ? pool.most + 1 : 1;
  }
  if (specialised_choices > most_specialised_choices)
    throw std::runtime_error(fmt::format(
        "the pools with a role or layers allow {:.0f} clusters, and the limit is {}; lower a count",
        specialised_choices, most_specialised_choices));
  if (choices > most_clusters)
    throw std::runtime_error(fmt::format(
        "the pools allow {:.0f} clusters, and the limit is {}; lower a count or leave a pool out",
        choices, most_clusters));
  if (total(most) <= lost)
    throw std::runtime_error(fmt::format(
        "--survive {} leaves no node: the pools' counts add up to {}", lost, total(most)));
  std::vector<node_counts> clusters;
  for_each_part(most, [&](const node_counts& cluster) {
    if (total(cluster) > lost)
      clusters.push_back(cluster);
  });
  std::ranges::stable_sort(clusters, {}, [&](const node_counts& cluster) {
    return std::pair(cost_of(pools, cluster), total(cluster));
  });
  return clusters;
}

/// A pass rules out all that cost more, and a miss all that are smaller. This picks, from a sample,
/// the cluster whose less telling answer tells most; or the cheapest, if no miss would tell more.
std::size_t best_question(const std::vector<pool_offer>& pools,
                          const std::vector<node_counts>& open) {
  constexpr std::size_t sample = 64;
  std::size_t best = 0;
  std::size_t most_ruled_out = 2;
  for (std::size_t i = 0; i < open.size(); i += 1 + open.size() / sample) {
    const std::size_t smaller = std::ranges::count_if(
        open, [&](const node_counts& other) { return can_fall_to(pools, other, 0, open[i]); });
    if (const std::size_t ruled_out = std::min(smaller, open.size() - i);
        ruled_out >= most_ruled_out) {
      best = i;
      most_ruled_out = ruled_out;
    }
  }
  return best;
}

/// Asks about each cluster once.
class examiner {
public:
  examiner(std::uint32_t lost, const strain_function& strain_of)
      : lost_(lost), strain_of_(strain_of) {}

  /// Judges a cluster, and stops at the first loss whose strain is above `enough`.
  verdict examine(const node_counts& cluster, double enough) {
    verdict worst{cluster, {}, -1};
    for (const node_counts& survivors : after_losses(cluster, lost_)) {
      if (!known_.contains(survivors))
        known_[survivors] = strain_of_(survivors);
      if (known_[survivors] > worst.strain)
        worst = {cluster, survivors, known_[survivors]};
      if (worst.strain > enough)
        break;
    }
    return worst;
  }

private:
  std::uint32_t lost_;
  const strain_function& strain_of_;
  std::map<node_counts, double> known_;
};

} // namespace

double cost_of(const std::vector<pool_offer>& pools, const node_counts& cluster) {
  double cost = 0;
  for (std::size_t i = 0; i < pools.size(); ++i)
    cost += pools[i].cost * cluster[i];
  return cost;
}

std::vector<node_counts> after_losses(const node_counts& cluster, std::uint32_t lost) {
  node_counts most_lost = cluster;
  for (std::uint32_t& count : most_lost)
    count = std::min(count, lost);
  std::vector<node_counts> left;
  for_each_part(most_lost, [&](const node_counts& loss) {
    if (total(loss) == lost)
      std::ranges::transform(cluster, loss, left.emplace_back(cluster).begin(), std::minus());
  });
  return left;
}

verdict find_cheapest(const std::vector<pool_offer>& pools, std::uint32_t lost,
                      const strain_function& strain_of) {
  examiner judge(lost, strain_of);
  const std::vector<node_counts> clusters = list_clusters(pools, lost);
  std::vector<node_counts> open = clusters;
  std::optional<verdict> best;
  while (!open.empty()) {
    const std::size_t asked = best_question(pools, open);
    const verdict answer = judge.examine(open[asked], 1);
    if (answer.meets()) {
      best = answer;
      open.resize(asked);
    } else {
      std::erase_if(open, [&](const node_counts& other) {
        return can_fall_to(pools, other, lost, answer.survivors);
      });
    }
  }
  if (best) {
    for (const node_counts& other : clusters)
      if (is_other_split(pools, best->cluster, other))
        if (verdict answer = judge.examine(other, best->strain); answer.strain < best->strain)
          best = std::move(answer);
    return *best;
  }
  // The nearest miss has all of each ordinary pool that it uses.
  const auto all_or_none = [](std::uint32_t count, const pool_offer& pool) {
    return count == 0 || count == pool.most || pool.is_specialised;
  };
  for (std::size_t i = clusters.size(); i-- > 0;) {
    if (!std::ranges::equal(clusters[i], pools, all_or_none))
      continue;
    const verdict answer = judge.examine(clusters[i], best ? best->strain : INFINITY);
    if (!best || answer.strain < best->strain)
      best = answer;
  }
  return *best;
}

std::optional<double> find_highest_scale(const std::function<bool(double)>& holds) {
  constexpr double stride = 4;
  double held = 1;
  if (holds(held)) {
    while (held < highest_scale && holds(held * stride))
      held *= stride;
    if (held >= highest_scale)
      return held;
  } else {
    do {
      held /= stride;
      if (held < lowest_scale)
        return std::nullopt;
    } while (!holds(held));
  }
  for (double missed = held * stride; missed > held * scale_precision;) {
    const double middle = std::sqrt(held * missed);
    (holds(middle) ? held : missed) = middle;
  }
  return held;
}

held_split find_best_split(std::uint32_t nodes, held_split given,
                           const std::function<bool(std::uint32_t first, double scale)>& holds) {
  constexpr std::uint32_t tries = 16;
  held_split best = given;
  const auto consider = [&](std::uint32_t first) {
    const double more = best.scale ? *best.scale * scale_precision : lowest_scale;
    if (first != best.first && more <= highest_scale && holds(first, more))
      best = {first, std::max(more, *find_highest_scale([&](double scale) {
                                return scale <= more || holds(first, scale);
                              }))};
  };
  std::uint32_t stride = (nodes - 2) / tries + 1;
  for (std::uint32_t first = 1; first < nodes; first += stride)
    consider(first);
  while (stride > 1) {
    stride = (stride + 1) / 2;
    const std::uint32_t middle = best.first;
    consider(middle - std::min(stride, middle - 1));
    consider(std::min(middle + stride, nodes - 1));
  }
  return best;
}

} // namespace troupe::cli
