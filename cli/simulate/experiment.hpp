#pragma once

#include "simulator/simulation.hpp"

namespace troupe::cli {

struct experiment_options;

/// All that decides a simulation's result.
struct experiment {
  scenario cluster;
  /// The requests, at least one. The first arrives at zero.
  std::vector<trace_request> trace;
  std::uint64_t seed = 0;
};

/// Reads the flags and files, or throws std::runtime_error. It sends the log to standard error.
experiment prepare_experiment(const experiment_options& options);

/// Returns the same requests, arriving `scale` times as fast.
std::vector<trace_request> scale_rate(std::vector<trace_request> trace, double scale);

/// Returns the requests a second, or nothing if all arrive at once.
std::optional<double> arrival_rate(std::span<const trace_request> trace);

/// Paces the progress lines of a long command, so that a short one prints none.
class progress_meter {
public:
  /// Returns true at most once every few seconds.
  bool is_due();

private:
  static constexpr std::chrono::seconds interval{3};
  instant last_ = std::chrono::steady_clock::now();
};

} // namespace troupe::cli
