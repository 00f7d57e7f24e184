#pragma once

#include "actors/dispatcher/batch_pace.hpp"
#include "actors/dispatcher/item_queue.hpp"
#include "actors/dispatcher/request_policy.hpp"
#include "config/configuration.hpp"

#include <set>

namespace troupe {

/// Gathers a service's items into batches, and sheds the requests that would be late.
class batch_policy final : public request_policy {
public:
  /// For each instance: one batch that runs, and a full one that is ready to.
  static constexpr std::uint32_t slots = 2;
  static constexpr std::uint64_t max_queued_bytes = 1 << 30;

  batch_policy(address self, const admission_settings& settings)
      : request_policy(self), settings_(settings) {}
  ~batch_policy() override;

  void batch(submit_batch submission, instant now) override;
  void cancel(request_id id) override;
  void start(const lease_grant& grant, instant now) override;
  void receive(step_report report, instant now) override;
  void lose_instances(address lost, bool bounced, instant now) override;
  void lose_link(instant now) override;
  void lose_balancer() override;
  void close(const std::string& reason) override;
  void expire(instant now) override;
  [[nodiscard]] std::optional<instant> next_deadline() const override;
  [[nodiscard]] bool idle() const override { return requests_.empty(); }
  void proceed(instant now) override;

private:
  struct request_state {
    submit_batch request;
    item_count size;
    instant arrival;
    instant last_progress;
    /// It found the service idle, so no estimate can shed it.
    bool exempt = false;
    /// An instance has some of it, so only the caller's deadline and the timeout can end it.
    bool begun = false;
    std::vector<item_result> results;
    std::size_t unanswered = 0;
    /// Its key in `deadlines_`.
    instant due;
  };

  struct flight {
    std::vector<item_run> runs;
    std::uint64_t cost = 0;
    std::optional<address> instance;
    instant sent;
    std::vector<item_result> results;
    std::uint32_t failures = 0;
  };

  [[nodiscard]] std::optional<duration> service_limit() const;
  [[nodiscard]] std::optional<duration> limit_for(const submit_batch& request) const;
  [[nodiscard]] bool would_be_late(const request_state& state, double wait, instant now) const;
  [[nodiscard]] std::optional<request_failure> refusal(const request_state& state,
                                                       instant now) const;
  [[nodiscard]] request_failure too_late(const request_state& state, instant now) const;
  [[nodiscard]] duration retry_delay(instant now) const;
  [[nodiscard]] std::optional<instant> release_time() const;
  void release(instant now);
  void ask_for_lease(lease_id lease, const flight& batch);
  void deliver(flight& done, instant now);
  void retry(lease_id lease, lease_outcome outcome, const std::string& reason, bool counts,
             instant now);
  void list_deadline(request_state& state);
  void shed(const submit_batch& request, const request_failure& failure) const;
  void remove(request_id id);

  admission_settings settings_;
  std::optional<std::string> closed_;
  std::unordered_map<request_id, request_state> requests_;
  std::set<std::pair<instant, request_id>> deadlines_;
  item_queue queue_;
  instant newest_arrival_{};
  /// Since when the queue has had items.
  instant queued_since_{};
  std::optional<instant> held_until_;
  std::map<lease_id, flight> flights_;
  batch_pace pace_;
};

} // namespace troupe
