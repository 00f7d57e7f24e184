#pragma once

#include "actors/instance/sequence_memory.hpp"
#include "messages/leases.hpp"
#include "messages/traffic.hpp"

#include <algorithm>

namespace troupe {

/// Counts an instance's arrivals, so a lower one is older.
using job_id = std::uint64_t;

/// A job's part in a route of several stages.
struct stage_state {
  route stages;
  std::uint32_t stage_index = 0;
  /// The tokens that the stages before it have cached.
  std::uint32_t cached_before = 0;
  snapshot_terms snapshots_before;
  /// Whether the next stage has been sent the start, and must therefore be sent the end.
  bool told_next = false;
  /// Whether every stage has given it memory, and `computed` is where they all start.
  bool flowing = false;
  /// The input of a later stage, of which steps have used the floats before `taken`.
  std::vector<float> rows;
  std::size_t taken = 0;
  /// The position up to which input has come.
  std::uint32_t supplied = 0;
  /// The position up to which the next stage has taken its output into steps.
  std::uint32_t taken_by_next = 0;
  /// Orders the jobs by when their input came.
  std::uint64_t ready_since = 0;
  /// The time that the stages before it have spent on its input, and that it has yet to pass on.
  std::uint64_t step_ns_before = 0;

  [[nodiscard]] bool is_first() const { return stage_index == 0; }
  [[nodiscard]] bool is_last() const { return stage_index + 1 == stages.size(); }
  [[nodiscard]] address next() const { return stages[stage_index + 1].instance; }
};

enum class transfer_side : std::uint8_t { none, sending, offered, receiving };

/// A sequence on one instance. Its work is the gap between its known and its computed tokens,
/// whether it is a prompt, a decode or a replay.
struct job {
  job_id id = 0;
  sequence_key key;
  sequence work;
  std::shared_ptr<const sampling_options> sampling;
  /// A copy of its tokens that steps share, if its sampling needs them.
  std::shared_ptr<std::vector<token_id>> history;
  page_chain chain;
  std::uint32_t computed = 0;
  std::uint32_t unreported_hits = 0;
  bool evicted = false;
  bool answered = false;
  /// The length that it must reach before it lends its place again.
  std::size_t lends_from = 0;
  /// Its part in a route; null if this instance runs the whole model for it.
  std::unique_ptr<stage_state> split;
  /// The instance that its KV cache is to go to, or to come from.
  address partner;
  transfer_side transfer = transfer_side::none;

  /// The number of tokens to compute. The last token of a sequence is nobody's input.
  [[nodiscard]] std::uint32_t target() const {
    return std::min(static_cast<std::uint32_t>(work.tokens.size()), work.end - 1);
  }
  [[nodiscard]] std::uint32_t gap() const { return target() - computed; }
  /// The tokens that its limit still allows it.
  [[nodiscard]] std::uint32_t left_to_write() const {
    return work.end - static_cast<std::uint32_t>(work.tokens.size());
  }
  /// The tokens to compute, with those that its reply is expected to add.
  [[nodiscard]] std::uint32_t with_reply() const {
    return target() + expected_reply(work.end - 1 - target());
  }
  /// The part of the gap whose input is here.
  [[nodiscard]] std::uint32_t ready() const {
    if (split && !split->flowing)
      return 0;
    return split && !split->is_first() ? split->supplied - computed : gap();
  }
  /// The tokens that may come from the prefix cache. The row before the next position to report
  /// must be computed, to have its logits.
  [[nodiscard]] std::span<const token_id> reusable() const {
    const std::uint32_t most = work.reported - 1;
    return std::span(work.tokens)
        .first(split && !split->is_first() ? std::min(most, split->cached_before) : most);
  }
};

} // namespace troupe
