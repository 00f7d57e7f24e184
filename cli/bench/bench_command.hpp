#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace troupe::cli {

/// The flags of `troupe bench`. run_bench checks their values and how they combine.
struct bench_options {
  /// --url: the server, with or without /v1.
  std::string url = "http://127.0.0.1:8080";
  /// --model: by default, the first that the server lists.
  std::string model;
  /// --concurrency: streams kept open at once. One, if neither --rate nor --trace is given.
  std::optional<int> concurrency;
  /// --rate: requests a second, arriving as a Poisson process.
  std::optional<double> rate;
  /// --trace FILE: a CSV file of arrival times and lengths to replay.
  std::string trace;
  /// --requests: by default, one for each stream, 100 at a rate, or the whole trace.
  std::optional<int> requests;
  /// --input-tokens: the length of each prompt [128]. With a trace, the longest allowed.
  std::optional<int> input_tokens;
  /// --output-tokens: the length of each reply [128]. With a trace, the longest allowed.
  std::optional<int> output_tokens;
  /// --seed: repeats a run's prompts and arrivals. By default, every run has its own.
  std::optional<std::uint64_t> seed;
  /// --json: prints the report as one JSON object.
  bool json = false;
};

struct workload;

/// The requests that the flags ask for.
workload plan_workload(const bench_options& options);

/// Loads the server and prints a report. Returns the exit status: 1 if any request failed.
/// Throws std::runtime_error for bad flags, a bad trace or a server that cannot be reached.
int run_bench(const bench_options& options);

} // namespace troupe::cli
