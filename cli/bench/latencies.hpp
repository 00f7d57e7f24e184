#pragma once

#include <boost/json/fwd.hpp>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace troupe::cli {

/// A summary of times, in seconds; a time is infinite for what never came.
struct latencies {
  double mean = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

/// Finds a percentile by nearest rank. `sorted` is not empty, and `percent` is from 0 to 100.
double percentile(std::span<const double> sorted, double percent);

/// Summarises times, if there are any.
std::optional<latencies> spread(std::vector<double> seconds);

/// Writes "12.5" for 0.0125 s, or "never".
std::string milliseconds_text(double seconds);

/// Writes the table of latencies after a blank line, or nothing if there is no first token.
std::string latency_table(const std::optional<latencies>& first_token,
                          const std::optional<latencies>& token_gap,
                          const std::optional<latencies>& whole_request);

/// Converts figures to JSON, where what is absent or infinite becomes null.
boost::json::value as_json(std::optional<double> number);
boost::json::value as_json(const std::optional<latencies>& times);

} // namespace troupe::cli
