#pragma once

#include "actors/instance/instance_policy.hpp"

#include <deque>

namespace troupe {

/// Runs batches in the order of their arrival. Those of different front doors share a step if they
/// fit one, and one that is past this engine's limits takes several.
class batcher final : public instance_policy {
public:
  explicit batcher(const engine_limits& limits)
      : max_items_(limits.batch_size), max_cost_(limits.batch_tokens) {}

  void apply(orders received) override;
  void drop(address lost) override;
  void drop_all(requeue how, const std::string& reason) override;
  step next_step() override;
  void complete(step_result result) override;
  [[nodiscard]] bool idle() const override { return batches_.empty(); }
  [[nodiscard]] instance_load load() const override;
  [[nodiscard]] std::string describe_step() const override;

private:
  struct batch {
    sequence_key key;
    std::vector<batch_item> items;
    /// The number of its items that have been put in a step.
    std::size_t taken = 0;
  };

  std::uint32_t max_items_;
  std::uint32_t max_cost_;
  std::deque<batch> batches_;
  /// The batches of the step in flight, each with its number of items there.
  std::vector<std::pair<sequence_key, std::size_t>> in_flight_;
  std::uint32_t running_ = 0;
  std::uint64_t served_ = 0;
};

} // namespace troupe
