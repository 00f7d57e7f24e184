#include "cli/bench/report.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::cli {
namespace {

namespace json = boost::json;
using record_list = std::vector<const request_record*>;

std::optional<double> rate(double count, duration time) {
  return count > 0 && time > duration() ? std::optional(count / to_seconds(time)) : std::nullopt;
}

std::optional<double> batched_rate(const record_list& records) {
  duration from = duration::min();
  duration to = duration::max();
  for (const request_record* record : records) {
    from = std::max(from, record->chunks.front().time);
    to = std::min(to, record->chunks.back().time);
  }
  double tokens = 0;
  for (const request_record* record : records)
    for (const chunk_record& chunk : record->chunks)
      tokens += chunk.time > from && chunk.time <= to ? chunk.tokens : 0;
  return tokens > 0 ? rate(tokens, to - from) : std::nullopt;
}

void add_stream_figures(const record_list& records, bench_report& report) {
  std::vector<double> first_tokens;
  std::vector<double> gaps;
  std::vector<double> wholes;
  duration prefill_time{};
  duration decode_time{};
  double decoded = 0;
  for (const request_record* record : records) {
    const std::vector<chunk_record>& chunks = record->chunks;
    const duration first = chunks.front().time;
    prefill_time += first - record->sent;
    decode_time += chunks.back().time - first;
    first_tokens.push_back(to_seconds(first - record->sent));
    wholes.push_back(to_seconds(record->ended - record->sent));
    for (std::size_t i = 1; i < chunks.size(); ++i) {
      decoded += chunks[i].time > first ? chunks[i].tokens : 0;
      gaps.insert(gaps.end(), std::max(1L, std::lround(chunks[i].tokens)),
                  to_seconds(chunks[i].time - chunks[i - 1].time) / chunks[i].tokens);
    }
  }
  report.decode_tokens_per_s = rate(decoded, decode_time);
  report.prefill_tokens_per_s = rate(static_cast<double>(report.prompt_tokens), prefill_time);
  report.first_token = spread(std::move(first_tokens));
  report.token_gap = spread(std::move(gaps));
  report.whole_request = spread(std::move(wholes));
}

std::string speed_line(std::string_view name, std::optional<double> speed, std::string_view unit) {
  return speed ? fmt::format("{:<14}{:>10.1f} {}\n", name, *speed, unit) : "";
}

} // namespace

bench_report summarise(const std::vector<request_record>& records) {
  bench_report report{.requests = records.size()};
  record_list succeeded;
  duration end{};
  for (const request_record& record : records) {
    end = std::max(end, record.ended);
    if (!record.failure.empty()) {
      ++report.failed;
      ++report.failures[record.failure];
      continue;
    }
    succeeded.push_back(&record);
    report.prompt_tokens += record.prompt_tokens;
    report.cached_tokens += record.cached_tokens;
    report.output_tokens += record.output_tokens;
  }
  report.seconds = to_seconds(end);
  report.requests_per_s = rate(static_cast<double>(succeeded.size()), end);
  report.output_tokens_per_s = rate(static_cast<double>(report.output_tokens), end);
  report.batched_tokens_per_s = batched_rate(succeeded);
  add_stream_figures(succeeded, report);
  return report;
}

std::string to_text(const bench_report& report) {
  std::string text =
      fmt::format("{}: {} of {} requests succeeded in {:.2f} s (seed {})\n"
                  "{} prompt tokens ({} cached), {} output tokens\n\n",
                  json::serialize(json::string(report.model)), report.requests - report.failed,
                  report.requests, report.seconds, report.seed, report.prompt_tokens,
                  report.cached_tokens, report.output_tokens);
  text += speed_line("requests", report.requests_per_s, "a second");
  text += speed_line("output", report.output_tokens_per_s, "tokens/s in all");
  if (report.requests > 1)
    text += speed_line("batched", report.batched_tokens_per_s, "tokens/s in all, while all decode");
  text += speed_line("decode", report.decode_tokens_per_s, "tokens/s for each stream");
  text += speed_line("prefill", report.prefill_tokens_per_s, "tokens/s for each stream");
  text += latency_table(report.first_token, report.token_gap, report.whole_request);

  std::multimap<std::size_t, std::string, std::greater<>> commonest;
  for (const auto& [cause, count] : report.failures)
    commonest.emplace(count, cause);
  constexpr std::size_t causes_shown = 10;
  for (std::size_t shown = 0; const auto& [count, cause] : commonest)
    if (shown++ < causes_shown)
      text += fmt::format("{} failed: {}\n", count, cause);
  if (commonest.size() > causes_shown)
    text += fmt::format("--json lists {} more causes\n", commonest.size() - causes_shown);
  return text;
}

std::string to_json(const bench_report& report) {
  json::object failures;
  for (const auto& [cause, count] : report.failures)
    failures[cause] = count;
  const json::object fields{{"model", report.model},
                            {"seed", report.seed},
                            {"requests", report.requests},
                            {"failed", report.failed},
                            {"failures", failures},
                            {"duration_s", report.seconds},
                            {"prompt_tokens", report.prompt_tokens},
                            {"cached_tokens", report.cached_tokens},
                            {"output_tokens", report.output_tokens},
                            {"requests_per_s", as_json(report.requests_per_s)},
                            {"output_tokens_per_s", as_json(report.output_tokens_per_s)},
                            {"decode_tokens_per_s", as_json(report.decode_tokens_per_s)},
                            {"batched_tokens_per_s", as_json(report.batched_tokens_per_s)},
                            {"prefill_tokens_per_s", as_json(report.prefill_tokens_per_s)},
                            {"ttft_s", as_json(report.first_token)},
                            {"token_gap_s", as_json(report.token_gap)},
                            {"e2e_s", as_json(report.whole_request)}};
  return json::serialize(fields) + "\n";
}

} // namespace troupe::cli
