#include "cli/simulate/html_report.hpp"

#include "cli/simulate/plot.hpp"
#include "cli/simulate/read_scenario.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::cli {
namespace {

constexpr std::string_view style = R"(
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: #fff; max-width: 70em;
       margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
pre { background: #f5f5f5; padding: 1em; overflow-x: auto }
section { display: grid; gap: 1em; grid-template-columns: repeat(auto-fit, minmax(21em, 1fr)) }
section.wide { grid-template-columns: repeat(auto-fit, minmax(min(28em, 100%), 1fr)) }
figure { margin: 0 } figcaption span { margin-left: .6em; white-space: nowrap }
table { border-collapse: collapse }
th, td { padding: .2em .8em; text-align: left; border-bottom: 1px solid #ddd }
)";

std::string distribution_plots(const simulation_result& result) {
  const latency_distribution times(result);
  const auto figure = [&](latency_kind kind, const char* title, double units_per_second) {
    plot_line line;
    for (int percent = 0; percent <= 100; ++percent)
      line.points.emplace_back(percent, times.at(kind, percent) * units_per_second);
    return to_figure({title, "percentile", 100, {line}});
  };
  return figure(latency_kind::first_token, "First token, ms", 1000) +
         (result.gap_percentiles.empty() ? ""
                                         : figure(latency_kind::token_gap, "Token gap, ms", 1000)) +
         figure(latency_kind::whole_request, "Whole request, s", 1);
}

/// A run, cut into equal periods.
class timeline {
public:
  explicit timeline(const simulation_result& result)
      : requests_(result.requests), end_(std::max(to_seconds(result.end), 1e-3)),
        periods_(std::clamp<std::size_t>(requests_.size() / 10, 5, 80)),
        width_(end_ / static_cast<double>(periods_)) {
    for (const applied_fault& fault : result.faults)
      marks_.push_back({to_seconds(fault.at), to_seconds(fault.at + fault.length),
                        fmt::format("{} of node {}", name_of(fault.kind), fault.node)});
  }

  [[nodiscard]] std::string latency(const char* title,
                                    double (*seconds_of)(const simulated_request&)) const {
    std::vector<std::vector<double>> times(periods_);
    for (const simulated_request& request : requests_)
      times[period_of(request.asked.arrival)].push_back(seconds_of(request));
    std::vector<double> medians;
    std::vector<double> tails;
    for (const std::vector<double>& period : times) {
      const std::optional<latencies> figures = spread(period);
      medians.push_back(figures ? figures->p50 : NAN);
      tails.push_back(figures ? figures->p99 : NAN);
    }
    return to_figure(
        {title, "arrival, s", end_, {line("p50", medians), line("p99", tails)}, marks_});
  }

  [[nodiscard]] std::string request_rates() const {
    std::vector<double> arrived(periods_);
    std::vector<double> served(periods_);
    std::vector<double> lost(periods_);
    for (const simulated_request& request : requests_) {
      arrived[period_of(request.asked.arrival)] += 1 / width_;
      std::vector<double>& ended = request.outcome == simulated_outcome::served ? served : lost;
      ended[period_of(request.asked.arrival + request.whole)] += 1 / width_;
    }
    return to_figure({"Requests a second",
                      "time, s",
                      end_,
                      {line("arrived", arrived), line("served", served), line("not served", lost)},
                      marks_});
  }

  /// Each reply's tokens are spread evenly over the periods from its first to its last.
  [[nodiscard]] std::string token_rate() const {
    std::vector<double> rates(periods_);
    for (const simulated_request& request : requests_) {
      const duration arrival = request.asked.arrival;
      const std::size_t first = period_of(arrival + request.first_token.value_or(request.whole));
      const std::size_t last = period_of(arrival + request.whole);
      for (std::size_t i = first; i <= last; ++i)
        rates[i] += request.tokens / static_cast<double>(last - first + 1) / width_;
    }
    return to_figure({"Output tokens a second", "time, s", end_, {line("", rates)}, marks_});
  }

private:
  [[nodiscard]] std::size_t period_of(duration time) const {
    return std::min(static_cast<std::size_t>(to_seconds(time) / width_), periods_ - 1);
  }

  [[nodiscard]] plot_line line(const char* name, const std::vector<double>& values) const {
    plot_line drawn{name};
    for (std::size_t i = 0; i < periods_; ++i)
      drawn.points.emplace_back((static_cast<double>(i) + 0.5) * width_, values[i]);
    return drawn;
  }

  std::span<const simulated_request> requests_;
  double end_;
  std::size_t periods_;
  double width_;
  std::vector<plot_mark> marks_;
};

std::string instance_table(const simulation_summary& summary, const simulation_result& result) {
  const bool has_parts =
      std::ranges::any_of(summary.pools, [](const auto& pool) { return !pool.part.empty(); });
  std::string rows;
  for (std::size_t node = 0; const simulated_instance& instance : result.instances) {
    const double busy = summary.seconds > 0 ? 100 * to_seconds(instance.busy) / summary.seconds : 0;
    const pool_summary& pool = summary.pools.at(instance.pool);
    const std::string part =
        pool.part.starts_with("layers") ? "layers " + name_of(instance.layers) : pool.part;
    rows += fmt::format(R"(<tr><td>{0}<td>{1}{5}<td><svg width="200" height="12">)"
                        R"(<rect width="100%" height="12" fill="#eee"/>)"
                        R"(<rect width="{2:.1f}%" height="12" fill="#0072b2"/></svg> {2:.1f}%)"
                        "<td>{3}<td>{4}\n",
                        node++, escape_html(pool.name), busy, instance.served, instance.preemptions,
                        has_parts ? "<td>" + part : "");
  }
  return fmt::format("<h2>Instances</h2>\n<table><tr><th>Node<th>Pool{}"
                     "<th>Utilisation<th>Served<th>Preemptions\n{}</table>\n",
                     has_parts ? "<th>Part" : "", rows);
}

std::string fault_table(const std::vector<applied_fault>& faults) {
  if (faults.empty())
    return "";
  std::string html = "<h2>Faults</h2>\n<table><tr><th>At<th>Kind<th>Node<th>Duration<th>Met work\n";
  for (const applied_fault& fault : faults)
    html += fmt::format(
        "<tr><td>{:.3f} s<td>{}<td>{}<td>{}<td>{}\n", to_seconds(fault.at), name_of(fault.kind),
        fault.node, fault.kind == fault_kind::crash ? "for good" : format_duration(fault.length),
        fault.met_work ? "yes" : "no");
  return html + "</table>\n";
}

} // namespace

std::string to_html(const simulation_summary& summary, const simulation_result& result) {
  const timeline run(result);
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Simulation of {0}</title>
<style>{1}</style>
<h1>Simulation of {0}</h1>
<pre>{2}</pre>
<h2>Latency</h2>
<p>A line stops where requests were not served.</p>
<section>{3}</section>
<h2>Over time</h2>
{4}<section class="wide">{5}</section>
{6}</html>
)",
      escape_html(summary.model), style, escape_html(to_text(summary)), distribution_plots(result),
      result.faults.empty() ? "" : "<p>Red bands are faults.</p>\n",
      run.latency("First token, s", first_token_seconds) +
          run.latency("Whole request, s", whole_request_seconds) + run.request_rates() +
          run.token_rate(),
      instance_table(summary, result) + fault_table(result.faults));
}

} // namespace troupe::cli
