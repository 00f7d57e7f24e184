// How near `--layers auto` stays to a central search while 200 nodes come and go. It runs the
// production policy, one for each node, but none of the actors.

#include "tests/actors/placement_lab.hpp"

#include <fmt/core.h>

#include <numeric>

namespace {

std::string summarise(const std::vector<double>& shares) {
  return fmt::format("mean {:.1f}%, lowest {:.1f}%",
                     100 * std::reduce(shares.begin(), shares.end()) /
                         static_cast<double>(shares.size()),
                     100 * std::ranges::min(shares));
}

} // namespace

int main() { // NOLINT(bugprone-exception-escape)
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    const troupe::test::churn_result result = troupe::test::run_churn(200, 80, 20, seed);
    fmt::print(
        "seed {}: {} comings and goings, {} moves; the weakest layer against the search: {}; "
        "against the upper bound: {}\n",
        seed, result.changes, result.moves, summarise(result.of_search),
        summarise(result.of_bound));
  }
}
