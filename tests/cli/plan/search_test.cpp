#include "cli/plan/search.hpp"
#include "tests/support/catch.hpp"

#include <cmath>
#include <random>
#include <set>

namespace troupe::cli {
namespace {

/// Loses one node at a time, in every way.
double worst_strain(node_counts cluster, std::uint32_t lost, const strain_function& strain_of) {
  if (cluster == node_counts(cluster.size()))
    return INFINITY;
  double worst = lost == 0 ? strain_of(cluster) : 0;
  for (std::uint32_t& count : cluster)
    if (lost > 0 && count > 0) {
      --count;
      worst = std::max(worst, worst_strain(cluster, lost - 1, strain_of));
      ++count;
    }
  return worst;
}

TEST_CASE("the search finds what trying every cluster finds, even where a pool does harm") {
  const int seed = GENERATE(range(0, 300));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto draw = [&](std::uint32_t least, std::uint32_t most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  std::vector<pool_offer> pools(3);
  std::vector<double> speeds;
  for (pool_offer& pool : pools) {
    pool = {draw(1, 5), static_cast<double>(draw(0, 6))};
    speeds.push_back(draw(1, 9));
  }
  const double demand = draw(1, 50);
  const double harm = draw(1, 3);
  const std::uint32_t lost = draw(0, 2);
  const strain_function strain_of = [&](const node_counts& counts) {
    return demand * (counts[0] > 0 ? harm : 1) /
           (speeds[0] * counts[0] + speeds[1] * counts[1] + speeds[2] * counts[2]);
  };

  double cheapest = INFINITY;
  double nearest = INFINITY;
  for (std::uint32_t a = 0; a <= pools[0].most; ++a)
    for (std::uint32_t b = 0; b <= pools[1].most; ++b)
      for (std::uint32_t c = 0; c <= pools[2].most; ++c) {
        const double strain = worst_strain({a, b, c}, lost, strain_of);
        nearest = std::min(nearest, strain);
        if (strain <= 1)
          cheapest = std::min(cheapest, a * pools[0].cost + b * pools[1].cost + c * pools[2].cost);
      }

  std::set<node_counts> asked;
  const verdict found = find_cheapest(pools, lost, [&](const node_counts& counts) {
    REQUIRE(asked.insert(counts).second);
    return strain_of(counts);
  });
  CHECK(found.strain == worst_strain(found.cluster, lost, strain_of));
  if (nearest <= 1)
    CHECK(cost_of(pools, found.cluster) == cheapest);
  else
    CHECK(found.strain == nearest);
}

TEST_CASE("of specialised pools nothing is assumed, and the best split of a cost is the answer") {
  const int seed = GENERATE(range(0, 200));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const std::vector<pool_offer> pools{{4, 1, true}, {5, 1, true}, {2, 2.5}};
  const std::uint32_t lost = random() % 2;
  std::vector<double> by_split(30);
  for (double& strain : by_split)
    strain = std::uniform_real_distribution(0.6, 2.0 + seed % 10)(random);
  const strain_function strain_of = [&](const node_counts& counts) {
    return by_split.at(counts[0] * 6 + counts[1]) / (1 + counts[2] * 0.3);
  };

  std::tuple<double, std::uint32_t, double> cheapest(INFINITY, 0, 0);
  double nearest = INFINITY;
  for (std::uint32_t a = 0; a <= 4; ++a)
    for (std::uint32_t b = 0; b <= 5; ++b)
      for (std::uint32_t c = 0; c <= 2; ++c) {
        const double strain = worst_strain({a, b, c}, lost, strain_of);
        nearest = std::min(nearest, strain);
        if (strain <= 1)
          cheapest = std::min(cheapest, {a + b + c * 2.5, a + b + c, strain});
      }

  const verdict found = find_cheapest(pools, lost, strain_of);
  CHECK(found.strain == (nearest <= 1 ? std::get<2>(cheapest) : nearest));
  if (nearest <= 1)
    CHECK(cost_of(pools, found.cluster) == std::get<0>(cheapest));
  CHECK_THROWS_WITH(find_cheapest({{50, 1, true}, {50, 1, true}}, 0, strain_of),
                    mentions("allow 2601 clusters"));
}

TEST_CASE("the best split balances the two sides, from wherever it starts") {
  const std::uint32_t nodes = GENERATE(4, 8, 16, 400);
  const auto limit = [nodes](std::uint32_t first) {
    return std::min(first / 3.0, 1.0 * nodes - first);
  };
  const held_split best =
      find_best_split(nodes, {1, limit(1)},
                      [&](std::uint32_t first, double scale) { return scale <= limit(first); });
  CHECK(best.scale.value() <= limit(best.first));
  CHECK(best.scale.value() >= nodes / 4.0 / 1.021);
  CHECK(find_best_split(nodes, {2, 1}, [](std::uint32_t, double scale) {
          return scale <= 1;
        }).first == 2);
  CHECK_FALSE(find_best_split(nodes, {2}, [](std::uint32_t, double) { return false; }).scale);
}

TEST_CASE("one pool of a thousand is searched by halves") {
  int asked = 0;
  const verdict found = find_cheapest({{1000, 1}}, 2, [&](const node_counts& counts) {
    ++asked;
    return 617.0 / counts[0];
  });
  CHECK(found.cluster == node_counts{619});
  CHECK(asked <= 12);
}

TEST_CASE("the highest scale is found to within 2%, or is said to lie outside the range") {
  const auto search = [](double limit) {
    return find_highest_scale([limit](double scale) { return scale <= limit; });
  };
  for (const double limit : {0.07, 0.99, 1.0, 3.3, 200.0}) {
    CHECK(search(limit).value() <= limit);
    CHECK(search(limit).value() >= limit / 1.02);
  }
  CHECK_FALSE(search(0.05));
  CHECK(search(1e6).value() == highest_scale);
}

} // namespace
} // namespace troupe::cli
