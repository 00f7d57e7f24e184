#include "api/monitoring/metrics_page.hpp"

#include "base/utf8.hpp"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

namespace troupe {
namespace {

using prometheus::MetricType;
using labels = std::vector<prometheus::ClientMetric::Label>;

/// The actors keep the counts, so the library only writes them out.
class metric_list {
public:
  template <class Number>
  void counter(const char* name, const char* help, const labels& of, Number value) {
    add(name, help, MetricType::Counter, of).counter.value = static_cast<double>(value);
  }

  template <class Number>
  void gauge(const char* name, const char* help, const labels& of, Number value) {
    add(name, help, MetricType::Gauge, of).gauge.value = static_cast<double>(value);
  }

  /// `per_unit` of the histogram's own units make one of the metric's.
  void distribution(const char* name, const char* help, const labels& of, const histogram& values,
                    std::span<const std::uint64_t> bounds, double per_unit) {
    auto& made = add(name, help, MetricType::Histogram, of).histogram;
    made.sample_sum = static_cast<double>(values.sum) / per_unit;
    for (std::size_t bucket = 0; bucket <= bounds.size(); ++bucket) {
      made.sample_count += values.count(bucket);
      made.bucket.push_back({made.sample_count, bucket < bounds.size()
                                                    ? static_cast<double>(bounds[bucket]) / per_unit
                                                    : std::numeric_limits<double>::infinity()});
    }
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

private:
  prometheus::ClientMetric& add(const char* name, const char* help, MetricType type,
                                const labels& of) {
    const std::string full_name = std::string("troupe_") + name;
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {full_name, help, type});
    return family->metric.emplace_back(prometheus::ClientMetric{of});
  }

  std::vector<prometheus::MetricFamily> families_;
};

/// Every outcome is there from the start, so that a rate sees the first of each.
void add_outcomes(metric_list& list, const std::string& service, outcome_counts counts) {
  for (std::size_t index = 0; index < outcome_names.size(); ++index)
    list.counter("requests_total", "Requests that have ended at this front door.",
                 {{"service", service}, {"outcome", outcome_names.at(index)}},
                 counts[static_cast<request_outcome>(index)]);
}

void add_service(metric_list& list, const directory::service_report& service,
                 const directory& known) {
  const labels of{{"service", to_valid_utf8(service.name)}};
  const service_totals& totals = service.totals;
  add_outcomes(list, of.front().value, totals.outcomes);
  std::uint64_t shed = 0;
  for (const auto& [outcome, count] : totals.outcomes)
    if (outcome == request_outcome::queue_full || outcome == request_outcome::too_late ||
        outcome == request_outcome::fallback)
      shed += count;
  list.counter("sheds_total", "Requests turned away for a full queue or a deadline.", of, shed);
  list.gauge("open_requests", "Requests admitted here and not yet ended.", of,
             totals.open_requests);
  list.gauge("service_available", "1 if a request could start now.", of, service.problem.empty());
  list.distribution("first_token_seconds", "From a request's admission to its first token.", of,
                    totals.first_token, latency_bounds, 1e6);
  list.distribution("token_gap_seconds", "Between two tokens of a reply.", of, totals.token_gap,
                    latency_bounds, 1e6);
  list.distribution("request_seconds", "From a request's admission to its successful end.", of,
                    totals.whole_request, latency_bounds, 1e6);
  list.distribution("request_computing_seconds", "The time that steps spent on a request.", of,
                    totals.computing, latency_bounds, 1e6);
  list.distribution("request_waiting_seconds", "The time that a request spent in no step.", of,
                    totals.waiting, latency_bounds, 1e6);
  list.counter("prompt_tokens_total", "Tokens of the prompts that were answered.", of,
               totals.prompt_tokens);
  list.counter("cached_tokens_total", "Prompt tokens that came from a prefix cache.", of,
               totals.cached_tokens);
  list.counter("completion_tokens_total", "Tokens of replies.", of, totals.completion_tokens);
  list.counter("failovers_total", "Times that an instance failed under a request.", of,
               totals.failovers);
  list.counter("bans_total", "Times that this front door has banned an instance.", of,
               service.bans);
  list.gauge(
      "banned_instances", "Instances that this front door gives no work.", of,
      std::ranges::count_if(known.instances_of(service.name), [&](const instance_record& record) {
        return known.ban_reason(record).has_value();
      }));
}

void add_instance(metric_list& list, const instance_record& record) {
  const labels of{{"service", to_valid_utf8(record.id.service)},
                  {"device", to_valid_utf8(record.device)}};
  const instance_load& load = record.load;
  list.gauge("requests_waiting", "Sequences or items queued at an instance.", of, load.waiting);
  list.gauge("requests_running", "Sequences or items that an instance runs.", of, load.running);
  if (record.is<upstream_details>())
    return;
  list.distribution("batch_size", "Sequences or items in a step.", of, load.batch_sizes,
                    batch_size_bounds, 1);
  list.counter("busy_seconds_total", "The time of an instance's steps.", of,
               to_seconds(duration(load.busy_ns)));
  list.counter("computed_tokens_total", "Tokens, or the cost of items, put into steps.", of,
               load.computed_tokens);
  if (!record.is<generator_details>())
    return;
  const generator_details& pool = record.generator();
  list.counter("generated_tokens_total", "Tokens drawn.", of, load.generated_tokens);
  list.gauge("kv_cache_usage_ratio", "The share of the KV pool that sequences hold.", of,
             static_cast<double>(load.kv_used_tokens) /
                 static_cast<double>(std::max<std::uint64_t>(pool.kv_total_tokens, 1)));
  list.gauge("kv_cache_tokens", "The pages of the KV pool, times the tokens in a page.", of,
             pool.kv_total_tokens);
  list.gauge("kv_cache_bytes", "The size of the KV pool.", of,
             pool.kv_total_tokens / std::max(pool.page_tokens, 1U) * pool.page_bytes);
  list.counter("preemptions_total", "Running sequences put aside.", of, load.preemptions);
  list.counter("kv_transfers_total", "KV transfers received.", of, load.transfers);
  list.counter("kv_transfer_bytes_total", "Bytes of the KV transfers received.", of,
               load.transfer_bytes);
  list.counter("kv_transfer_seconds_total", "The time of the KV transfers received.", of,
               to_seconds(duration(load.transfer_ns)));
}

/// Names may repeat, so a peer's address is a label too.
void add_link(metric_list& list, const node_hello& peer, const directory& known) {
  const labels of{{"peer", to_valid_utf8(peer.name)}, {"address", to_valid_utf8(peer.endpoint)}};
  const link_table& links = known.links().table();
  if (const auto time = links.round_trip(known.node().incarnation, peer.node))
    list.gauge("link_round_trip_seconds", "The round trip to a peer.", of, to_seconds(*time));
  if (const auto bandwidth = links.bytes_per_s(known.node().incarnation, peer.node))
    list.gauge("link_bytes_per_second", "The bandwidth towards a peer.", of, *bandwidth);
}

} // namespace

net::outgoing_response metrics_page(const directory& known) {
  metric_list list;
  list.gauge("nodes", "This node and those that it is connected to.", {}, known.peers().size() + 1);
  for (const node_hello& peer : known.peers())
    add_link(list, peer, known);
  for (const directory::service_report& service : known.service_reports())
    add_service(list, service, known);
  add_outcomes(list, "", known.unnamed_refusals());
  for (const instance_record& record : known.records())
    if (record.instance.node == known.node().incarnation && record.state != instance_state::joining)
      add_instance(list, record);
  return {200, list.text(), "text/plain; version=0.0.4; charset=utf-8"};
}

} // namespace troupe
