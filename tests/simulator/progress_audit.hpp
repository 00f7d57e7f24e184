#pragma once

#include "tests/simulator/fault_history.hpp"
#include "tests/simulator/job_ledger.hpp"
#include "tests/simulator/plan_pace.hpp"

#include <map>

namespace troupe::test {

/// Checks that requests with a sound route get on. A check returns the promise that was broken, or
/// an empty string.
class progress_audit {
public:
  /// All must outlive it.
  progress_audit(const fault_plan& plan, const fault_history& faults, job_ledger& ledger)
      : pace_(plan), faults_(faults), ledger_(ledger), last_severed_(plan.doors, duration::min()) {}

  /// `request` must outlive it.
  void begin(request_id id, const planned_request& request, duration now);
  void end(request_id id, duration now);
  /// Checks the pause before a token.
  [[nodiscard]] std::string note_token(request_id id, std::uint32_t choice, duration now);
  /// Checks that no request is overdue, and that the cluster does not stand still. It is to be
  /// called every half second.
  [[nodiscard]] std::string review(duration now);

  [[nodiscard]] bool has_sound_request() const;
  /// Whether that door has lately had no route for any request.
  [[nodiscard]] bool was_severed(std::uint32_t door, duration now) const;

private:
  struct stream {
    duration last_token{};
    /// The jobs that the reply had had by then.
    std::uint32_t jobs = 0;
  };

  struct live_request {
    const planned_request* planned = nullptr;
    /// From then on, it has had a route and a reader.
    duration able_from{};
    /// The time for it and for all that it may wait behind, one after the other.
    duration allowed{};
    std::map<std::uint32_t, stream> streams;
  };

  plan_pace pace_;
  const fault_history& faults_;
  job_ledger& ledger_;
  std::map<request_id, live_request> live_;
  std::vector<duration> last_severed_;
  /// When a request last got a token or ended.
  duration last_progress_{};
};

} // namespace troupe::test
