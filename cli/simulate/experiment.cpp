#include "cli/simulate/experiment.hpp"

#include "cli/bench/load.hpp"
#include "cli/simulate/read_scenario.hpp"
#include "cli/simulate/simulate_command.hpp"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cmath>

namespace troupe::cli {

experiment prepare_experiment(const experiment_options& options) {
  bench_options load = options.load;
  if (load.trace.empty() != load.rate.has_value())
    throw std::runtime_error("give either --trace FILE or --rate N");
  const bool scale_is_valid = options.rate_scale >= 1e-3 && options.rate_scale <= 1e6;
  if (!scale_is_valid)
    throw std::runtime_error(
        fmt::format("--rate-scale must be from 0.001 to 1000000, not {}", options.rate_scale));
  load.seed = load.seed.value_or(0);
  experiment prepared{read_scenario(options.scenario_file), plan_workload(load).requests,
                      *load.seed};

  // An idle cluster still has its heartbeats to simulate.
  constexpr double most_days = 31;
  const double days = to_seconds(prepared.trace.back().arrival) / options.rate_scale / 86'400;
  if (days > most_days)
    throw std::runtime_error(fmt::format("the requests arrive over {:.1f} days, and the limit is "
                                         "{}; see --requests and --rate-scale",
                                         days, most_days));
  prepared.trace = scale_rate(std::move(prepared.trace), options.rate_scale);

  spdlog::set_default_logger(spdlog::stderr_logger_st("troupe"));
  spdlog::set_pattern("%l %v"); // The wall clock means nothing here.
  spdlog::set_level(spdlog::level::from_str(options.log_level));
  return prepared;
}

std::vector<trace_request> scale_rate(std::vector<trace_request> trace, double scale) {
  for (trace_request& request : trace)
    request.arrival = duration(std::llround(static_cast<double>(request.arrival.count()) / scale));
  return trace;
}

std::optional<double> arrival_rate(std::span<const trace_request> trace) {
  const double seconds = to_seconds(trace.back().arrival - trace.front().arrival);
  return seconds > 0 ? std::optional(static_cast<double>(trace.size() - 1) / seconds)
                     : std::nullopt;
}

bool progress_meter::is_due() {
  const instant now = std::chrono::steady_clock::now();
  if (now - last_ < interval)
    return false;
  last_ = now;
  return true;
}

} // namespace troupe::cli
