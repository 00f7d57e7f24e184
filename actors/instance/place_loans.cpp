#include "actors/instance/place_loans.hpp"

#include <algorithm>

namespace troupe {

job_id place_loans::partner_of(const job& member) const {
  const auto found = partners_.find(member.id);
  return found == partners_.end() ? 0 : found->second.id;
}

bool place_loans::is_lender(const job& member) const {
  const auto found = partners_.find(member.id);
  return found != partners_.end() && found->second.is_borrower;
}

bool place_loans::can_lend(const job& running, const job& borrower) const {
  return running.left_to_write() >=
             std::max(long_reply, std::uint64_t{ratio} * borrower.left_to_write()) &&
         running.work.tokens.size() >= running.lends_from && !partners_.contains(running.id);
}

void place_loans::begin(const job& lender, const job& borrower) {
  partners_[lender.id] = {borrower.id, true};
  partners_[borrower.id] = {lender.id, false};
}

void place_loans::end(const job& leaving) {
  if (const auto ended = partners_.extract(leaving.id))
    partners_.erase(ended.mapped().id);
}

void place_loans::note_step_missed(job& lender) {
  lender.lends_from = std::max(lender.lends_from, lender.work.tokens.size()) + ratio;
}

} // namespace troupe
