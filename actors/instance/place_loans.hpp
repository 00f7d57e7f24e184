#pragma once

#include "actors/instance/job.hpp"

#include <algorithm>
#include <map>

namespace troupe {

/// The places that long replies lend to short requests. A lender and its borrower have one place
/// between them. The lender keeps its pages, and only sits out the steps that have no room for
/// both. So nothing is replayed, and a borrower that waits for another stage holds nobody up.
class place_loans {
public:
  /// A short request declares no more tokens than these, over all its waiting sequences.
  static constexpr std::uint64_t short_prompt = 512;
  static constexpr std::uint64_t short_reply = 64;
  /// A lender has at least this many tokens left to write, and `ratio` times its borrower's limit.
  static constexpr std::uint64_t long_reply = 128;
  /// Only one place in this many is lent at a time. A lender also writes this many tokens for each
  /// step that it has sat out, before it lends again.
  static constexpr std::uint32_t ratio = 8;

  explicit place_loans(std::uint32_t places) : most_(std::max(places / ratio, 1U)) {}

  [[nodiscard]] std::size_t size() const { return partners_.size() / 2; }
  [[nodiscard]] bool is_at_limit() const { return size() >= most_; }
  /// The job that shares this one's place, or 0.
  [[nodiscard]] job_id partner_of(const job& member) const;
  [[nodiscard]] bool is_lender(const job& member) const;
  [[nodiscard]] bool can_lend(const job& running, const job& borrower) const;

  void begin(const job& lender, const job& borrower);
  /// Ends the job's loan, if it has one. Its partner then has the place to itself.
  void end(const job& leaving);
  static void note_step_missed(job& lender);

private:
  struct partner {
    job_id id;
    bool is_borrower;
  };

  std::size_t most_;
  std::map<job_id, partner> partners_;
};

} // namespace troupe
