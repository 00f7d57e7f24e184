#include "tests/actors/placement_lab.hpp"
#include "tests/support/catch.hpp"

#include <numeric>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

/// Nodes that cover the model exactly in one order, but perhaps in no other, since the ends cost
/// memory too.
std::vector<layer_span_limits> barely_enough(std::uint32_t layers, std::mt19937& random) {
  constexpr double end_cost = 2.5;
  std::vector<layer_span_limits> nodes;
  for (std::uint32_t begin = 0, end = 0; begin < layers; begin = end) {
    end = std::min(layers, begin + 3 + static_cast<std::uint32_t>(random() % 9));
    nodes.push_back(span_limits_of(
        layers, end - begin + (begin == 0 || end == layers ? end_cost : 0), end_cost));
  }
  std::ranges::shuffle(nodes, random);
  return nodes;
}

} // namespace

TEST_CASE("a joining node takes the weakest window, counting nodes that are still loading") {
  placement_lab lab(12, 1min);
  lab.join(span_limits_of(12, 4), 3, layer_range{0, 4});
  lab.join(span_limits_of(12, 4), 1, layer_range{4, 8});
  lab.join(span_limits_of(12, 4), 1.5, layer_range{8, 12});
  const auto first = lab.join(span_limits_of(12, 4));
  lab.pass(5s);
  const auto second = lab.join(span_limits_of(12, 4));
  lab.pass(5s);
  CHECK(lab.nodes.at(first).layers == layer_range{4, 8});
  CHECK(lab.nodes.at(second).layers == layer_range{8, 12});
}

TEST_CASE(
    "a joining node stands in for a span whose link is slow or cut, though that one is fast") {
  const bool is_cut = GENERATE(false, true);
  placement_lab lab(12, 1min);
  const auto first = lab.join(span_limits_of(12, 4), 300, layer_range{0, 4});
  const auto second = lab.join(span_limits_of(12, 4), 400, layer_range{4, 8});
  lab.join(span_limits_of(12, 4), 100, layer_range{8, 12});
  const auto newcomer = lab.join(span_limits_of(12, 4));
  link_report report;
  for (const auto& [id, each] : lab.nodes)
    if (id != second || !is_cut)
      report.links.push_back({id, 1000, (id == second ? 10UL : 1000UL) * placement_lab::row_bytes});
  lab.links = link_table({{first, std::make_shared<link_report>(report)}});
  lab.pass(5s);
  CHECK(lab.nodes.at(newcomer).layers == layer_range{0, 4});
}

TEST_CASE("a node with room for the whole model takes it without waiting") {
  placement_lab lab(12, 1min);
  const auto node = lab.join(span_limits_of(12, 20));
  lab.pass(placement_lab::step);
  CHECK(lab.nodes.at(node).layers == layer_range{0, 12});
}

TEST_CASE(
    "nodes with barely enough memory cover the model, and with no move if they start together") {
  const bool together = GENERATE(true, false);
  std::size_t moves = 0;
  for (unsigned seed = 0; seed < 25; ++seed) {
    CAPTURE(seed, together);
    std::mt19937 random(seed);
    placement_lab lab(30, 3s, seed);
    for (const layer_span_limits& span_limits : barely_enough(30, random)) {
      lab.join(span_limits);
      lab.pass(together ? random() % 3 * placement_lab::step : 10s);
    }
    lab.pass(together ? 20s : 2min);
    REQUIRE(lab.weakest() > 0);
    moves += lab.moves;
  }
  CHECK((moves == 0) == together);
}

TEST_CASE("a gap is filled by a node whose layers others have, or else by shifting neighbours") {
  placement_lab lab(12, 5s);
  lab.join(span_limits_of(12, 4), 1, layer_range{0, 4});
  lab.join(span_limits_of(12, 4), 1, layer_range{8, 12});
  SECTION("a spare") {
    lab.join(span_limits_of(12, 4), 1, layer_range{0, 4});
    lab.pass(5s);
    CHECK(lab.moves == 0); // The node that had them may only be restarting.
    lab.pass(1min);
    CHECK(lab.moves == 1);
  }
  SECTION("shifting") {
    lab.join(span_limits_of(12, 2), 1, layer_range{3, 5});
    lab.join(span_limits_of(12, 2), 1, layer_range{7, 9});
    lab.pass(1min);
    CHECK(lab.moves == 2);
  }
  CHECK(lab.weakest() > 0);
  CHECK(lab.most_loading == 1);
}

TEST_CASE("nobody moves while the model cannot be covered anyway") {
  placement_lab lab(12, 5s);
  lab.join(span_limits_of(12, 4), 1, layer_range{0, 4});
  lab.join(span_limits_of(12, 4), 1, layer_range{2, 6});
  lab.pass(2min);
  CHECK(lab.moves == 0);
}

TEST_CASE("crowded nodes move one at a time, leave no layer unserved, and come to rest") {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    placement_lab lab(12, 5s, seed);
    for (int node = 0; node < 7; ++node)
      lab.join(span_limits_of(12, 6), 6, layer_range{0, 6});
    lab.join(span_limits_of(12, 6), 6, layer_range{6, 12});
    lab.pass(5min);
    CHECK(lab.weakest() == Approx(4));
    CHECK(lab.lowest_weakest == Approx(1));
    CHECK(lab.moves == 3);
    CHECK(lab.most_loading == 1);
  }
}

TEST_CASE("nodes cover a model that has few cuts, and choose no other") {
  const layer_span_limits small{3, 1, 2, 7, 4, 7, 6, 7, 8, 9, 10, 11}; // Cuts at 3, 5 and 7.
  const layer_span_limits large{7, 1, 2, 7, 4, 12, 6, 12, 8, 9, 10, 11};
  const duration pause = GENERATE(0s, 10s);
  placement_lab lab(12, 3s);
  for (const layer_span_limits& limits : {large, small, small}) {
    lab.join(limits);
    lab.pass(pause);
  }
  lab.pass(2min);
  std::set<layer_range> held;
  for (const auto& [id, each] : lab.nodes)
    held.insert(each.layers);
  CHECK(held == std::set<layer_range>{{0, 3}, {3, 7}, {5, 12}});
}

TEST_CASE("a layer's throughput follows the work of the spans that hold it") {
  const layer_span_limits limits = span_limits_of(12, 6);
  const auto chosen = [&](std::size_t heavy_layer) {
    layer_table table{std::vector<layer_facts>(12)};
    table.layers[heavy_layer].work = 3;
    return layer_map({{{0, 6}, {}, 10, true}, {{6, 12}, {}, 10, true}, {{}, limits}}, 12, table)
        .choose(2);
  };
  CHECK(chosen(2) == layer_range{0, 6});
  CHECK(chosen(8) == layer_range{6, 12});
}

TEST_CASE("a node stays if the gain is slight, or only a loading node would have its layers") {
  const auto moves = [](double neighbour_speed, bool neighbour_serves) {
    return layer_map({{{0, 6}, span_limits_of(12, 6), 10, true},
                      {{0, 6}, {}, neighbour_speed, neighbour_serves},
                      {{6, 12}, {}, 5, true}},
                     12, {})
        .better_span(0);
  };
  CHECK(moves(10, true) == layer_range{6, 12});
  CHECK(!moves(5.5, true));
  CHECK(!moves(10, false));
}

TEST_CASE(
    "while nodes of mixed sizes come and go, the weakest layer stays near a central search's") {
  const churn_result result = run_churn(60, 40, 3, 1);
  REQUIRE(result.changes > 10);
  CHECK(std::reduce(result.of_search.begin(), result.of_search.end()) > 0.75 * 6);
}
