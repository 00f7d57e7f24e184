#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace troupe::cli {

/// The flags of `troupe bench`, which main.cpp describes. `run_bench` checks their values.
struct bench_options {
  std::string url = "http://127.0.0.1:8080";
  std::string model;
  std::optional<int> concurrency;
  std::optional<double> rate;
  std::string trace;
  std::optional<int> requests;
  std::optional<int> input_tokens;
  std::optional<int> output_tokens;
  std::optional<std::uint64_t> seed;
  bool json = false;
};

struct workload;

/// The requests that the flags ask for.
workload plan_workload(const bench_options& options);

/// Loads the server and prints a report. Returns the exit status: 1 if any request failed.
/// Throws std::runtime_error for bad flags, a bad trace or a server that cannot be reached.
int run_bench(const bench_options& options);

} // namespace troupe::cli
