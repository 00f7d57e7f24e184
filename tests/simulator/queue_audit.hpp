#pragma once

#include "tests/simulator/fault_history.hpp"
#include "tests/simulator/job_ledger.hpp"
#include "tests/simulator/plan_pace.hpp"

#include <map>

namespace troupe::test {

/// Checks that every queue between the nodes stays bounded, and holds only work that is wanted.
class queue_audit {
public:
  /// All must outlive it.
  queue_audit(const fault_plan& plan, simulated_cluster& cluster, const fault_history& faults,
              job_ledger& ledger)
      : plan_(plan), pace_(plan), cluster_(cluster), faults_(faults), ledger_(ledger) {}

  void note_end(request_id id) { ends_.emplace(id, cluster_.now()); }
  /// Returns the promise that was broken, or an empty string. It is to be called every half second.
  [[nodiscard]] std::string review();
  /// The most bytes of rows that have been seen to wait for one stage.
  [[nodiscard]] std::uint64_t most_row_bytes() const { return most_row_bytes_; }

private:
  [[nodiscard]] std::string check_lines() const;
  [[nodiscard]] std::string check_rows();
  [[nodiscard]] std::string check_backlog();
  [[nodiscard]] std::string check_jobs();

  const fault_plan& plan_;
  plan_pace pace_;
  simulated_cluster& cluster_;
  const fault_history& faults_;
  job_ledger& ledger_;
  std::map<request_id, duration> ends_;
  /// When the links were last seen to hold no more than live work accounts for.
  duration last_accounted_{};
  std::uint64_t most_row_bytes_ = 0;
};

} // namespace troupe::test
