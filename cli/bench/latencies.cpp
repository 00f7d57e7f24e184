#include "cli/bench/latencies.hpp"

#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe::cli {
namespace {

std::string latency_line(std::string_view name, const std::optional<latencies>& times) {
  if (!times)
    return "";
  std::string line = fmt::format("{:<14}", name);
  for (const double seconds : {times->mean, times->p50, times->p90, times->p99, times->max})
    line += fmt::format(" {:>9}", milliseconds_text(seconds));
  return line + "\n";
}

} // namespace

double percentile(std::span<const double> sorted, double percent) {
  constexpr double rounding = 1e-7; // 99.9% of 1,000 is rank 999, whatever the last bit says.
  const double rank = std::ceil(percent * static_cast<double>(sorted.size()) / 100 - rounding);
  return sorted[static_cast<std::size_t>(std::max(rank, 1.0)) - 1];
}

std::optional<latencies> spread(std::vector<double> seconds) {
  if (seconds.empty())
    return std::nullopt;
  std::ranges::sort(seconds);
  return latencies{.mean = std::reduce(seconds.begin(), seconds.end()) /
                           static_cast<double>(seconds.size()),
                   .p50 = percentile(seconds, 50),
                   .p90 = percentile(seconds, 90),
                   .p99 = percentile(seconds, 99),
                   .max = seconds.back()};
}

std::string milliseconds_text(double seconds) {
  return std::isinf(seconds) ? "never" : fmt::format("{:.1f}", seconds * 1000);
}

std::string latency_table(const std::optional<latencies>& first_token,
                          const std::optional<latencies>& token_gap,
                          const std::optional<latencies>& whole_request) {
  if (!first_token)
    return "";
  return fmt::format("\n{:<14}{:>10}{:>10}{:>10}{:>10}{:>10}\n", "milliseconds", "mean", "p50",
                     "p90", "p99", "max") +
         latency_line("first token", first_token) + latency_line("token gap", token_gap) +
         latency_line("whole request", whole_request);
}

boost::json::value as_json(std::optional<double> number) {
  return number && std::isfinite(*number) ? boost::json::value(*number) : boost::json::value();
}

boost::json::value as_json(const std::optional<latencies>& times) {
  if (!times)
    return nullptr;
  return boost::json::object{{"mean", as_json(times->mean)},
                             {"p50", as_json(times->p50)},
                             {"p90", as_json(times->p90)},
                             {"p99", as_json(times->p99)},
                             {"max", as_json(times->max)}};
}

} // namespace troupe::cli
