#pragma once

#include "cli/bench/latencies.hpp"
#include "cli/bench/load.hpp"

#include <map>
#include <optional>

namespace troupe::cli {

/// The figures of a run. Tokens, speeds and latencies are those of the requests that succeeded,
/// and are absent where the run gives nothing to measure.
struct bench_report {
  std::string model;
  std::uint64_t seed = 0;
  std::size_t requests = 0;
  std::size_t failed = 0;
  /// How many failed, by cause.
  std::map<std::string, std::size_t> failures;
  double seconds = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;

  std::optional<double> requests_per_s;
  /// The speed of all streams together, over the whole run.
  std::optional<double> output_tokens_per_s;
  /// One stream's pace after its first token.
  std::optional<double> decode_tokens_per_s;
  /// The speed of all streams together, from the last one's first token to the first one's end.
  std::optional<double> batched_tokens_per_s;
  /// Prompt tokens over the time to the first token.
  std::optional<double> prefill_tokens_per_s;

  std::optional<latencies> first_token;
  /// The gaps between tokens, where those of one chunk share its wait equally.
  std::optional<latencies> token_gap;
  std::optional<latencies> whole_request;
};

/// Makes a report, complete but for the model and the seed.
bench_report summarise(const std::vector<request_record>& records);

std::string to_text(const bench_report& report);
std::string to_json(const bench_report& report);

} // namespace troupe::cli
