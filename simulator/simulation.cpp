#include "simulator/simulation.hpp"

#include "messages/layer_coverage.hpp"
#include "simulator/fault_schedule.hpp"
#include "simulator/gap_histogram.hpp"
#include "text/model_card.hpp"

#include <fmt/core.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t byte_values = 256;

/// A model whose tokens are bytes, and which never stops by itself.
std::shared_ptr<const model_card> make_card(const scenario& described) {
  std::string vocabulary;
  for (std::uint32_t byte = 0; byte < byte_values; ++byte)
    vocabulary += fmt::format(R"({0}"<0x{1:02X}>": {1})", byte == 0 ? "" : ",", byte);
  return std::make_shared<model_card>(
      card_text{.fingerprint = "simulated",
                .vocabulary = byte_values,
                .layers = described.model_layers,
                .tokenizer_json = R"({"decoder": {"type": "ByteFallback"}, "model": {"type": "BPE",
                            "byte_fallback": true, "merges": [], "vocab": {)" +
                                  vocabulary + "}}}",
                .layer_table = described.pools.front().device.table});
}

/// Makes a prompt that starts with the request's number, so that it shares no long prefix.
prompt make_prompt(const cli::trace_request& asked, std::size_t number) {
  prompt made{std::vector<token_id>(asked.prompt_tokens),
              static_cast<std::uint32_t>(asked.output_tokens)};
  for (std::size_t i = 0; number > 0 && i < made.tokens.size(); ++i, number /= byte_values)
    made.tokens[i] = static_cast<token_id>(number % byte_values);
  return made;
}

/// The front door is taken to be as slow as the slowest of the machines.
duration request_overhead(const scenario& described) {
  double longest_ms = 0;
  for (const scenario_pool& pool : described.pools)
    longest_ms = std::max(longest_ms, pool.device.overhead.request_ms);
  return from_seconds(longest_ms / 1000);
}

class replay {
public:
  replay(const scenario& described, const simulation_options& options)
      : options_(options), max_latency_(described.admission.max_latency),
        request_overhead_(request_overhead(described)), card_(make_card(described)),
        faults_(described, options.seed),
        cluster_(described, {.seed = options.seed,
                             .card = card_,
                             .make_engine =
                                 [this](const simulated_pool& device, layer_range layers) {
                                   return make_simulated_engine(device, *card_, layers);
                                 },
                             .is_idle = [this] { return idle(); }}) {
    const std::vector<instance_record> records = cluster_.survey_instances();
    context_ = longest_context(records, card_->layers);
    result_.shortage =
        describe_missing(missing_layers(records, described.model_name, card_->fingerprint));
  }

  simulation_result run(std::span<const cli::trace_request> trace) {
    result_.requests.reserve(trace.size());
    for (const cli::trace_request& asked : trace) {
      const duration due = asked.arrival + request_overhead_;
      while (cluster_.now() < due) {
        if (idle())
          faults_.idle_until(due);
        advance(idle() ? due : std::min(due, cluster_.now() + 1s));
      }
      while (faults_.next_time() <= due)
        faults_.inflict_next(cluster_);
      submit(asked);
    }
    while (!idle())
      advance(cluster_.now() + 1s);
    cluster_.run_until(cluster_.now() + 1s); // For the instances' last reports.
    report_progress();
    result_.instances = cluster_.instances();
    result_.faults = cluster_.faults();
    std::erase_if(result_.faults, [this](const auto& each) { return each.at > result_.end; });
    result_.gap_percentiles = gaps_.percentiles();
    return std::move(result_);
  }

private:
  class client final : public reply_sink {
  public:
    client(replay& owner, simulated_request& request) : owner_(owner), request_(request) {}

    bool deliver(const choice_delta& delta, const token_usage&) override {
      const duration age = owner_.cluster_.now() - request_.asked.arrival;
      for (std::size_t i = 0; i < delta.tokens.size(); ++i) {
        if (request_.tokens++ == 0) {
          request_.first_token = age;
        } else {
          owner_.gaps_.add(age - last_token_);
          request_.longest_gap = std::max(request_.longest_gap, age - last_token_);
        }
        last_token_ = age;
      }
      return true;
    }

    void finish(const token_usage&) override { owner_.end(request_, simulated_outcome::served); }

    void fail(const request_failure& failure) override {
      const bool late = failure.cause == request_failure::kind::too_late && request_.tokens == 0 &&
                        owner_.cluster_.now() - request_.asked.arrival >=
                            owner_.max_latency_.value_or(duration::max());
      const bool shed = late || failure.cause == request_failure::kind::queue_full;
      owner_.end(request_, shed ? simulated_outcome::shed : simulated_outcome::failed);
    }

  private:
    replay& owner_;
    simulated_request& request_;
    duration last_token_{};
  };

  [[nodiscard]] bool idle() const { return ended_ == result_.requests.size(); }

  /// Runs the cluster until then, but stops early at a fault.
  void advance(duration until) {
    if (faults_.next_time() <= until)
      faults_.inflict_next(cluster_);
    else
      cluster_.run_until(until);
    if (cluster_.now() >= last_report_ + 1s)
      report_progress();
  }

  void report_progress() {
    last_report_ = cluster_.now();
    if (options_.progress)
      options_.progress(ended_);
  }

  /// Checks the lengths, as a gateway does.
  void submit(const cli::trace_request& asked) {
    const std::size_t number = result_.requests.size();
    simulated_request& request = result_.requests.emplace_back(simulated_request{asked});
    if (!result_.shortage.empty())
      end(request, simulated_outcome::failed);
    else if (asked.prompt_tokens < 1 || asked.output_tokens < 1 ||
             std::int64_t{asked.prompt_tokens} + asked.output_tokens > context_)
      end(request, simulated_outcome::refused);
    else
      cluster_.send(submit_request{
          number, {{make_prompt(asked, number)}}, std::make_shared<client>(*this, request)});
  }

  void end(simulated_request& request, simulated_outcome outcome) {
    result_.end = cluster_.now();
    request.outcome = outcome;
    request.whole = result_.end - request.asked.arrival;
    ++ended_;
  }

  const simulation_options& options_;
  std::optional<duration> max_latency_;
  duration request_overhead_;
  std::shared_ptr<const model_card> card_;
  simulation_result result_;
  gap_histogram gaps_;
  std::size_t ended_ = 0;
  duration last_report_{};
  std::int64_t context_ = 0;
  fault_schedule faults_;
  /// The cluster comes last, since its clients write to the rest.
  simulated_cluster cluster_;
};

} // namespace

simulation_result simulate(const scenario& cluster, std::span<const cli::trace_request> trace,
                           const simulation_options& options) {
  return replay(cluster, options).run(trace);
}

} // namespace troupe
