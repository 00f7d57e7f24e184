#include "cli/simulate/summary.hpp"

#include "cli/simulate/read_scenario.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace troupe::cli {
namespace {

namespace json = boost::json;

constexpr double never = std::numeric_limits<double>::infinity();

/// The names of `simulated_outcome`, in its order.
constexpr std::array<std::string_view, 4> outcome_names{"served", "shed", "refused", "failed"};

std::string csv_seconds(double seconds) {
  return std::isinf(seconds) ? "" : fmt::format("{:.9f}", seconds);
}

std::string pool_table(const std::vector<pool_summary>& pools) {
  std::string text = fmt::format("\n{:>6}{:>13}{:>10}{:>13}  pool\n", "nodes", "utilisation",
                                 "served", "preemptions");
  for (const pool_summary& pool : pools)
    text += fmt::format("{:>6}{:>12.1f}%{:>10}{:>13}  {}\n", pool.count, 100 * pool.utilisation,
                        pool.served, pool.preemptions, pool_label(pool.name, pool.part));
  return text;
}

} // namespace

double first_token_seconds(const simulated_request& request) {
  return request.first_token ? to_seconds(*request.first_token) : never;
}

double whole_request_seconds(const simulated_request& request) {
  return request.outcome == simulated_outcome::served ? to_seconds(request.whole) : never;
}

latency_distribution::latency_distribution(const simulation_result& result)
    : gap_percentiles_(result.gap_percentiles) {
  double gaps = 0;
  double gap_seconds = 0;
  for (const simulated_request& request : result.requests) {
    first_tokens_.push_back(first_token_seconds(request));
    wholes_.push_back(whole_request_seconds(request));
    if (request.outcome == simulated_outcome::served) {
      gaps += request.tokens - 1;
      gap_seconds += wholes_.back() - first_tokens_.back();
    }
  }
  std::ranges::sort(first_tokens_);
  std::ranges::sort(wholes_);
  mean_gap_ = std::isinf(wholes_.back()) ? never : gap_seconds / std::max(gaps, 1.0);
}

double latency_distribution::at(latency_kind kind, double percent) const {
  if (kind == latency_kind::first_token)
    return percentile(first_tokens_, percent);
  const double whole = percentile(wholes_, percent);
  if (kind == latency_kind::whole_request || std::isinf(whole))
    return whole;
  return gap_percentiles_.empty()
             ? 0
             : to_seconds(gap_percentiles_.at(static_cast<std::size_t>(std::ceil(percent))));
}

std::optional<latencies> latency_distribution::spread_of(latency_kind kind) const {
  if (kind != latency_kind::token_gap)
    return spread(kind == latency_kind::first_token ? first_tokens_ : wholes_);
  if (gap_percentiles_.empty())
    return std::nullopt;
  return latencies{mean_gap_, at(kind, 50), at(kind, 90), at(kind, 99), at(kind, 100)};
}

simulation_summary summarise(const experiment& run, const simulation_result& result) {
  const auto count = [&](simulated_outcome outcome) -> std::size_t {
    return std::ranges::count(result.requests, outcome, &simulated_request::outcome);
  };
  const latency_distribution times(result);
  simulation_summary summary{.model = run.cluster.model_name,
                             .seed = run.seed,
                             .requests = result.requests.size(),
                             .served = count(simulated_outcome::served),
                             .shed = count(simulated_outcome::shed),
                             .refused = count(simulated_outcome::refused),
                             .failed = count(simulated_outcome::failed),
                             .seconds = to_seconds(result.end),
                             .first_token = times.spread_of(latency_kind::first_token),
                             .token_gap = times.spread_of(latency_kind::token_gap),
                             .whole_request = times.spread_of(latency_kind::whole_request),
                             .faults = result.faults};
  for (const simulated_request& request : result.requests)
    if (request.outcome == simulated_outcome::served) {
      summary.prompt_tokens += request.asked.prompt_tokens;
      summary.output_tokens += request.tokens;
    }
  const auto per_second = [&](double amount) {
    return summary.seconds > 0 ? amount / summary.seconds : 0;
  };
  summary.requests_per_s = per_second(static_cast<double>(summary.served));
  summary.output_tokens_per_s = per_second(static_cast<double>(summary.output_tokens));

  for (const scenario_pool& pool : run.cluster.pools)
    summary.pools.push_back({pool.name, pool.count, part_of(pool)});
  for (const simulated_instance& instance : result.instances) {
    pool_summary& pool = summary.pools.at(instance.pool);
    const double busy = per_second(to_seconds(instance.busy));
    pool.utilisation += busy / pool.count;
    pool.served += instance.served;
    pool.preemptions += instance.preemptions;
    summary.utilisation += busy / static_cast<double>(result.instances.size());
    summary.preemptions += instance.preemptions;
    summary.transfers += instance.transfers;
    summary.transfer_seconds += to_seconds(instance.transfer_time);
  }
  return summary;
}

std::string in_quotes(std::string_view name) {
  return json::serialize(json::string(name));
}

std::string pool_label(std::string_view name, std::string_view part) {
  return part.empty() ? in_quotes(name) : fmt::format("{} ({})", in_quotes(name), part);
}

std::string to_text(const simulation_summary& summary) {
  std::string text =
      fmt::format("{}: {} of {} requests served in {:.2f} simulated seconds (seed {})\n"
                  "{} shed, {} refused as too long, {} failed\n"
                  "{:.2f} requests and {:.1f} output tokens a second\n",
                  in_quotes(summary.model), summary.served, summary.requests, summary.seconds,
                  summary.seed, summary.shed, summary.refused, summary.failed,
                  summary.requests_per_s, summary.output_tokens_per_s);
  if (summary.transfers > 0)
    text += fmt::format("KV transfers: {}, of {:.1f} ms on average\n", summary.transfers,
                        1000 * summary.transfer_seconds / static_cast<double>(summary.transfers));
  if (!summary.faults.empty())
    text += fmt::format("faults: {}, of which {} met work\n", summary.faults.size(),
                        std::ranges::count_if(summary.faults, &applied_fault::met_work));
  text += latency_table(summary.first_token, summary.token_gap, summary.whole_request);
  if (summary.served < summary.requests)
    text += "A request that was not served counts as infinitely late: \"never\".\n";
  return text + pool_table(summary.pools);
}

std::string to_json(const simulation_summary& summary) {
  json::array pools;
  for (const pool_summary& pool : summary.pools)
    pools.push_back(json::object{{"name", pool.name},
                                 {"count", pool.count},
                                 {"part", pool.part},
                                 {"utilisation", pool.utilisation},
                                 {"served", pool.served},
                                 {"preemptions", pool.preemptions}});
  json::array faults;
  for (const applied_fault& fault : summary.faults)
    faults.push_back(json::object{{"kind", name_of(fault.kind)},
                                  {"node", fault.node},
                                  {"at_s", to_seconds(fault.at)},
                                  {"duration_s", to_seconds(fault.length)},
                                  {"met_work", fault.met_work}});
  const json::object fields{{"model", summary.model},
                            {"seed", summary.seed},
                            {"requests", summary.requests},
                            {"served", summary.served},
                            {"shed", summary.shed},
                            {"refused", summary.refused},
                            {"failed", summary.failed},
                            {"duration_s", summary.seconds},
                            {"prompt_tokens", summary.prompt_tokens},
                            {"output_tokens", summary.output_tokens},
                            {"requests_per_s", summary.requests_per_s},
                            {"output_tokens_per_s", summary.output_tokens_per_s},
                            {"utilisation", summary.utilisation},
                            {"preemptions", summary.preemptions},
                            {"transfers", summary.transfers},
                            {"transfer_s", summary.transfer_seconds},
                            {"ttft_s", as_json(summary.first_token)},
                            {"token_gap_s", as_json(summary.token_gap)},
                            {"e2e_s", as_json(summary.whole_request)},
                            {"pools", pools},
                            {"faults", faults}};
  return json::serialize(fields) + "\n";
}

std::string to_csv(std::span<const simulated_request> requests) {
  std::string text =
      "request_id,ttft_s,e2e_s,longest_gap_s,outcome,arrival_timestamp,prompt_size,token_size\n";
  for (const simulated_request& request : requests)
    text += fmt::format("{},{},{},{},{},{:.9f},{},{}\n", request.asked.id,
                        csv_seconds(first_token_seconds(request)),
                        csv_seconds(whole_request_seconds(request)),
                        csv_seconds(request.tokens > 1 ? to_seconds(request.longest_gap) : never),
                        outcome_names.at(static_cast<std::size_t>(request.outcome)),
                        to_seconds(request.asked.arrival), request.asked.prompt_tokens,
                        request.asked.output_tokens);
  return text;
}

} // namespace troupe::cli
