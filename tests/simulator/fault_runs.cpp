// Does the fault runs of COUNT seeds from FIRST on, and prints each promise that they break. It is
// a program of its own because the tests are not optimised, and their templates would slow it down.
#include "tests/simulator/fault_run.hpp"

#include <fmt/core.h>
#include <spdlog/cfg/env.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <string_view>

namespace {

/// So many seeds meet every kind of work and of fault.
constexpr std::uint64_t enough_seeds = 200;

bool read_number(std::string_view text, std::uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

} // namespace

int main(int argc, char** argv) { // NOLINT(bugprone-exception-escape)
  std::uint64_t count = 0;
  std::uint64_t first = 0;
  if (argc < 2 || argc > 3 || !read_number(argv[1], count) || count == 0 ||
      (argc == 3 && !read_number(argv[2], first))) {
    fmt::print(stderr, "usage: fault_runs COUNT [FIRST]\n");
    return 2;
  }
  spdlog::cfg::load_env_levels();

  troupe::test::fault_run_counts total;
  std::uint64_t failed = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const troupe::test::fault_run_result run = troupe::test::run_with_faults(seed);
    total += run.counts;
    if (!run.violation.empty()) {
      ++failed;
      fmt::print(stderr, "seed {} {}\n", seed, run.violation);
    }
  }
  fmt::print("Of seeds {} to {}, {} failed. {} faults of machines and links met work, and {} of "
             "front doors. {} of {} requests were served, {} of them despite a lasting cut, with "
             "{} KV transfers and {} stages of routes. {} runs filled a window of rows.\n",
             first, first + count - 1, failed, total.faults, total.door_faults, total.served,
             total.requests, total.served_despite_cut, total.transfers, total.stages,
             total.full_windows);
  if (count >= enough_seeds && std::min({total.faults, total.door_faults, total.served_despite_cut,
                                         total.transfers, total.stages, total.full_windows}) == 0) {
    fmt::print(stderr, "the runs have left something untried\n");
    return 1;
  }
  return failed > 0 ? 1 : 0;
}
