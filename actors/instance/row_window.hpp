#pragma once

#include "actors/instance/job.hpp"

#include <map>

namespace troupe {

/// How many rows of prompts one step may make for the stages after it. Rows that a next stage has
/// not taken into a step lie in a queue, so a slow link or a slow stage holds its prompts back.
class row_window {
public:
  /// The rows that may wait for one next stage.
  static constexpr std::uint64_t shared_bytes = 32 << 20;
  /// What a sequence may have waiting beyond that, so that a short prompt passes a long one.
  static constexpr std::uint64_t own_bytes = 512 << 10;

  explicit row_window(const engine_limits& limits)
      : shared_rows_(rows_in(shared_bytes, limits)), own_rows_(rows_in(own_bytes, limits)) {}

  /// Every running job must be counted before any is given room.
  void count(const job& running) {
    if (sends_rows(running))
      stages_[running.split->next()].waiting += waiting_rows(running);
  }

  /// The further rows that a job may make, if the step has `given` it some already.
  [[nodiscard]] std::uint32_t room_for(const job& part, std::uint32_t given) {
    if (!sends_rows(part))
      return UINT32_MAX;
    const row_counts& next = stages_[part.split->next()];
    // A step fills one half while the other travels. Waiting for a whole half keeps the steps long.
    const std::uint32_t shared =
        2 * next.waiting > shared_rows_ ? 0 : left_of(shared_rows_ / 2, next.planned);
    return std::max(shared, left_of(own_rows_, waiting_rows(part) + given));
  }

  void spend(const job& part, std::uint32_t rows) {
    if (sends_rows(part))
      stages_[part.split->next()].planned += rows;
  }

private:
  struct row_counts {
    std::uint32_t waiting = 0;
    std::uint32_t planned = 0;
  };

  static std::uint32_t rows_in(std::uint64_t bytes, const engine_limits& limits) {
    return std::max(static_cast<std::uint32_t>(bytes / std::max(limits.row_bytes(), 1U)), 2U);
  }
  static std::uint32_t left_of(std::uint32_t limit, std::uint32_t used) {
    return limit - std::min(limit, used);
  }
  static bool sends_rows(const job& part) {
    return part.split && part.split->flowing && !part.split->is_last();
  }
  static std::uint32_t waiting_rows(const job& part) {
    return left_of(part.computed, part.split->taken_by_next);
  }

  std::uint32_t shared_rows_;
  std::uint32_t own_rows_;
  std::map<address, row_counts> stages_;
};

} // namespace troupe
