#include "tests/simulator/plan_pace.hpp"

#include "actors/link/bulk_window.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::test {
namespace {

/// The most sequences in a step of a drawn machine.
constexpr double most_decodes = 8;
/// The most pages that a token takes in the groups of a drawn model, and the most tokens' worth
/// that its state takes.
constexpr double most_groups = 4;
constexpr double most_state_tokens = 4 * 3 * 16;

} // namespace

plan_pace::plan_pace(const fault_plan& plan)
    : stages_(plan.has_spans() ? scripted_layers : 1),
      row_bytes_(static_cast<double>(plan.cluster.activation_bytes)), loss_odds_(plan.loss_odds) {
  bool has_transfers = plan.cluster.admission.balancer == balancer_kind::mixed_pool;
  for (const scenario_pool& pool : plan.cluster.pools) {
    const auto seconds = [&pool](step_shape shape) {
      return pool.device.step_time.nanoseconds(shape) / 1e9;
    };
    const std::uint32_t most = pool.device.max_batch_tokens.value();
    // Beside a full batch of decodes, a prompt gets only the rest of a step.
    const std::uint32_t piece = std::min(most - pool.device.max_batch_size.value(), 32U);
    longest_step_ = std::max(longest_step_, seconds({.prompt_tokens = most}));
    decode_step_ = std::max(decode_step_, seconds({.decodes = 1}));
    prompt_token_ = std::max(prompt_token_, seconds({.prompt_tokens = piece}) / piece);
    evicts_in_turn_ = evicts_in_turn_ || pool.scheduling.scheduler == scheduler_kind::splitwise;
    has_transfers = has_transfers || pool.scheduling.role != instance_role::mixed;
  }

  std::vector<scenario_link> links{plan.cluster.link};
  for (const pair_link& each : plan.pair_links)
    links.push_back(each.limits);
  double slowest = HUGE_VAL;
  for (const scenario_link& each : links) {
    delay_ = std::max(delay_, to_seconds(each.delay));
    slowest = std::min(slowest, each.bytes_per_s.value_or(slowest));
    if (each.bytes_per_s)
      line_wait_ = std::max(line_wait_, to_seconds(longest_wait(each)));
  }
  if (loss_odds_ > 0) {
    lost_segment_ = 2 * delay_ + to_seconds(retransmission_timeout);
    // Losses may close the window, as they would TCP's, to a few chunks a round trip.
    constexpr double chunks = 4;
    slowest = std::min(slowest, bulk_window::smallest_size /
                                    (2 * delay_ + 2 * chunks * lost_segment_ / loss_odds_));
  }
  row_ = row_bytes_ / slowest;
  if (has_transfers)
    transfer_token_ =
        plan.audit.transfer_seconds + static_cast<double>(plan.audit.padding + 32) / slowest;
}

/// It allows for a small window of bulk data, the rows of two steps' decodes, and a tenth of a
/// second.
duration plan_pace::longest_wait(const scenario_link& line) const {
  constexpr double window_bytes = 96 << 10;
  return from_seconds((window_bytes + 2 * most_decodes * row_bytes_) / line.bytes_per_s.value() +
                      0.1) +
         2 * line.delay;
}

duration plan_pace::reading(std::size_t tokens) const {
  const auto count = static_cast<double>(tokens);
  const double losses = loss_odds_ > 0 ? count * stages_ / loss_odds_ + 1 : 0;
  return from_seconds(longest_step_ + count * (prompt_token_ + (stages_ - 1) * row_) +
                      (count * most_groups + most_state_tokens) * transfer_token_ +
                      (3 * stages_ + 4) * delay_ + losses * lost_segment_);
}

duration plan_pace::alone(const planned_request& request) const {
  double lap = decode_step_;
  if (stages_ > 1)
    lap += stages_ * (delay_ + row_ + lost_segment_ / std::max(loss_odds_, 1U));
  const double tokens = request.asked.max_tokens;
  const double evictions =
      evicts_in_turn_ ? tokens * static_cast<double>(request.context()) * prompt_token_ : 0;
  return request.choices * (reading(request.asked.tokens.size()) + reading(request.context()) +
                            from_seconds(tokens * lap + evictions));
}

/// On each stage, a decode waits for the running step and for those of the other groups.
duration plan_pace::longest_pause() const {
  return from_seconds((stages_ + 1) * longest_step_ + (stages_ + 1) * (delay_ + lost_segment_) +
                      stages_ * line_wait_);
}

} // namespace troupe::test
