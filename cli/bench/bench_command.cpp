#include "cli/bench/bench_command.hpp"

#include "cli/bench/report.hpp"
#include "cli/environment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

namespace troupe::cli {
namespace {

constexpr int default_tokens = 128;
constexpr int default_requests_at_a_rate = 100;

template <class Number>
void require_within(std::string_view flag, std::optional<Number> value, Number least, Number most) {
  const bool within = !value || (*value >= least && *value <= most);
  if (!within)
    throw std::runtime_error(
        fmt::format("{} must be from {} to {}, not {}", flag, least, most, *value));
}

void check(const bench_options& options) {
  const int arrival_flags =
      (options.concurrency ? 1 : 0) + (options.rate ? 1 : 0) + (options.trace.empty() ? 0 : 1);
  if (arrival_flags > 1)
    throw std::runtime_error("give only one of --concurrency, --rate and --trace");
  require_within("--concurrency", options.concurrency, 1, 100'000);
  require_within("--rate", options.rate, 0.01, 1e6);
  require_within("--requests", options.requests, 1, 10'000'000);
  require_within("--input-tokens", options.input_tokens, 1, 10'000'000);
  require_within("--output-tokens", options.output_tokens, 1, 10'000'000);
}

std::vector<trace_request> replayed_requests(const bench_options& options) {
  std::vector<trace_request> requests = read_trace(options.trace);
  if (options.requests)
    requests.resize(std::min<std::size_t>(requests.size(), *options.requests));
  const duration origin = requests.front().arrival;
  for (trace_request& request : requests) {
    request.arrival -= origin;
    request.prompt_tokens =
        std::min(request.prompt_tokens, options.input_tokens.value_or(request.prompt_tokens));
    request.output_tokens =
        std::min(request.output_tokens, options.output_tokens.value_or(request.output_tokens));
  }
  return requests;
}

bench_target find_target(const bench_options& options) {
  bench_target target{.api_url = options.url, .model = options.model};
  while (target.api_url.ends_with('/'))
    target.api_url.pop_back();
  if (!target.api_url.ends_with("/v1"))
    target.api_url += "/v1";
  target.api_key = api_key_from_environment();
  target.model = choose_model(target);
  return target;
}

} // namespace

workload plan_workload(const bench_options& options) {
  check(options);
  workload load{.seed = options.seed ? *options.seed : std::random_device()()};
  if (!options.trace.empty()) {
    load.requests = replayed_requests(options);
    return load;
  }
  if (!options.rate)
    load.concurrency = options.concurrency.value_or(1);
  load.requests.resize(options.requests.value_or(options.rate ? default_requests_at_a_rate
                                                              : options.concurrency.value_or(1)));
  std::mt19937_64 random(~load.seed); // Apart from the prompts' stream.
  duration arrival{};
  for (std::uint64_t id = 0; trace_request & request : load.requests) {
    request = {id++, arrival, options.input_tokens.value_or(default_tokens),
               options.output_tokens.value_or(default_tokens)};
    if (options.rate)
      arrival += from_seconds(std::exponential_distribution(*options.rate)(random));
  }
  return load;
}

int run_bench(const bench_options& options) {
  const workload load = plan_workload(options);
  const bench_target target = find_target(options);
  bench_report report = summarise(run_load(target, load));
  report.model = target.model;
  report.seed = load.seed;
  fmt::print("{}", options.json ? to_json(report) : to_text(report));
  return report.failed > 0 ? 1 : 0;
}

} // namespace troupe::cli
