#pragma once

#include "actors/dispatcher/batch_pace.hpp"
#include "actors/dispatcher/item_queue.hpp"
#include "actors/dispatcher/request_policy.hpp"

#include <set>

namespace troupe {

/// Gathers a service's items into batches, and sheds the requests that would be late.
class batch_policy final : public request_policy {
public:
  /// Each instance has a slot for the batch that runs, and one for a full batch that is ready to.
  static constexpr std::uint32_t slots = 2;
  static constexpr std::uint64_t max_queued_bytes = 1 << 30;
  /// A request of up to this size is let into a queue that larger ones have filled.
  static constexpr std::uint64_t small_request_bytes = 64 << 10;

  using request_policy::request_policy;
  ~batch_policy() override { close(dropped_request()); } // NOLINT(bugprone-exception-escape)

  void batch(submit_batch&& submission, instant now) override;
  void receive(step_report report, instant now) override;
  [[nodiscard]] std::optional<instant> next_deadline() const override;
  void proceed(instant now) override;

private:
  struct request_state {
    submit_batch submission;
    item_count size;
    instant arrival;
    /// Whether it found the service idle, in which case no estimate can shed it.
    bool exempt = false;
    std::vector<item_result> results;
    std::size_t unanswered = 0;
  };

  /// One attempt at one batch.
  struct batch_attempt {
    std::vector<item_run> runs;
    std::uint64_t cost = 0;
    instant sent;
    std::vector<item_result> results;
    std::uint32_t failures = 0;
  };

  void send(const lease_grant& grant, instant now) override;
  void retry(const attempt_loss& loss, instant now) override;
  void time_out(admission::expiry late, instant now) override;
  void fail(request_id id, const request_failure& failure) override;
  void remove(request_id id) override;

  [[nodiscard]] std::optional<duration> service_limit() const;
  [[nodiscard]] std::optional<duration> limit_for(const submit_batch& request) const;
  [[nodiscard]] bool would_be_late(const request_state& state, double wait, instant now) const;
  [[nodiscard]] std::optional<request_failure> refusal(const request_state& state,
                                                       instant now) const;
  [[nodiscard]] request_failure too_late(const request_state& state, instant now) const;
  [[nodiscard]] duration retry_delay(instant now) const;
  [[nodiscard]] std::optional<instant> release_time() const;
  void release(instant now);
  void begin(batch_attempt batch);
  void note_step(const batch_attempt& batch, duration time) const;
  void deliver(batch_attempt& done, instant now);
  void shed(const submit_batch& request, const request_failure& failure) const;

  std::unordered_map<request_id, request_state> requests_;
  item_queue queue_;
  instant newest_arrival_{};
  /// When the queue was last empty.
  instant queued_since_{};
  std::optional<instant> held_until_;
  std::map<lease_id, batch_attempt> by_lease_;
  batch_pace pace_;
  /// The mean size of the last batch's results, by which the balancer prices a link.
  std::uint64_t result_bytes_ = 0;
};

} // namespace troupe
