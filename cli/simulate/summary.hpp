#pragma once

#include "cli/bench/latencies.hpp"
#include "cli/simulate/experiment.hpp"

namespace troupe::cli {

enum class latency_kind : std::uint8_t { first_token, token_gap, whole_request };

/// Percentiles of a run's latencies. Requests that were not served count as infinitely late, so
/// that turning requests away never improves a figure.
class latency_distribution {
public:
  explicit latency_distribution(const simulation_result& result);

  /// Returns a percentile, in seconds. That of gaps is rounded up to a whole one, is infinite if
  /// that of whole requests is, and is otherwise zero if no reply had a second token.
  [[nodiscard]] double at(latency_kind kind, double percent) const;
  [[nodiscard]] std::optional<latencies> spread_of(latency_kind kind) const;

private:
  /// Each of the three lists is sorted.
  std::vector<double> first_tokens_;
  std::vector<double> wholes_;
  std::vector<duration> gap_percentiles_;
  double mean_gap_ = 0;
};

/// Returns a request's latency in seconds, which is infinite if the event never came.
double first_token_seconds(const simulated_request& request);
double whole_request_seconds(const simulated_request& request);

struct pool_summary {
  std::string name;
  std::uint32_t count = 0;
  /// What the pool does, as `part_of` says it.
  std::string part;
  /// The share of the run that its instances spent in steps, from 0 to 1.
  double utilisation = 0;
  /// The requests served, where one counts for each instance that had a part in it.
  std::uint64_t served = 0;
  std::uint64_t preemptions = 0;
};

struct simulation_summary {
  std::string model;
  std::uint64_t seed = 0;
  std::size_t requests = 0;
  std::size_t served = 0;
  std::size_t shed = 0;
  std::size_t refused = 0;
  std::size_t failed = 0;
  double seconds = 0;
  /// The tokens and the two rates count only the requests that were served.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t output_tokens = 0;
  double requests_per_s = 0;
  double output_tokens_per_s = 0;
  double utilisation = 0;
  std::uint64_t preemptions = 0;
  /// KV transfers that were completed, and their time in all.
  std::uint64_t transfers = 0;
  double transfer_seconds = 0;
  std::optional<latencies> first_token;
  std::optional<latencies> token_gap;
  std::optional<latencies> whole_request;
  std::vector<pool_summary> pools;
  std::vector<applied_fault> faults;
};

simulation_summary summarise(const experiment& run, const simulation_result& result);

std::string to_text(const simulation_summary& summary);
std::string to_json(const simulation_summary& summary);
std::string to_csv(std::span<const simulated_request> requests);

/// Puts a name in quotation marks, and escapes its control characters.
std::string in_quotes(std::string_view name);
/// A pool's name in quotation marks, and then its part if it has one.
std::string pool_label(std::string_view name, std::string_view part);

} // namespace troupe::cli
