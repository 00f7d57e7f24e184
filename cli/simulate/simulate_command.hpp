#pragma once

#include "cli/bench/bench_command.hpp"

namespace troupe::cli {

/// The flags that `troupe simulate` and `troupe plan` share.
struct experiment_options {
  std::string scenario_file;
  /// The requests, as `troupe bench` would send them. The URL, model and concurrency are unused.
  bench_options load;
  /// --rate-scale: makes the requests arrive this many times as fast.
  double rate_scale = 1;
  std::string log_level = "error";
};

struct simulate_options {
  experiment_options experiment;
  /// The files of --requests-out and --report; empty for none.
  std::string requests_file;
  std::string report_file;
};

/// Prints the figures, writes the files and returns 0. Bad flags or files throw std::runtime_error.
int run_simulate(const simulate_options& options);

} // namespace troupe::cli
