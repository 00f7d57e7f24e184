#pragma once

#include "actors/instance/job.hpp"
#include "actors/instance/kv_transfer.hpp"
#include "messages/records.hpp"

namespace troupe {

/// The jobs that move between a prefill and a decode instance. The sender keeps a finished prompt's
/// pages, offers them, and lets go once the receiver has them all. Whatever goes wrong, the
/// sequence is replayed.
///
/// It leaves reserving memory, scheduling and removing to its caller, for whom a job must `leave`
/// first.
class kv_handover {
public:
  /// The arguments must outlive it.
  kv_handover(const engine_limits& limits, sequence_memory& memory,
              std::map<address, instance_traffic>& mail)
      : limits_(limits), memory_(memory), mail_(mail), sender_(limits), receiver_(limits) {}

  /// Offers a job whose prompt is done to its partner.
  void offer(job& done, instant now);
  /// Lets the job that was offered last go ahead of the requests that have more to send.
  void interleave_newest() { sender_.interleave_newest(); }
  /// Returns whether the receiver has all of it.
  [[nodiscard]] bool take_receipt(address from, const kv_receipt& receipt, instant now) {
    return sender_.acknowledge(from, receipt, now);
  }

  /// Whether the offer is one that this instance's engine could go on from.
  [[nodiscard]] bool fits(const kv_offer& offered) const {
    return offered.page_form == limits_.page_form &&
           offered.work.reported == offered.work.tokens.size();
  }
  /// Queues a job that `sender` has offered, until there is room for it.
  void take_offer(job& offered, address sender);
  /// The job that has waited longest for room, or null.
  [[nodiscard]] job* oldest_offer() const {
    return offered_.empty() ? nullptr : offered_.begin()->second;
  }
  /// Asks for the KV cache of an offered job, which now has its memory.
  void accept(job& incoming, instant now);
  void take_chunk(address from, const kv_chunk& chunk, instant now) {
    receiver_.take(from, chunk, now);
  }

  /// Sends the chunks and receipts that are due. Returns the jobs that have arrived whole.
  std::vector<sequence_key> exchange(instant now);
  /// The pages to read and write next. A device that is `busy` has arithmetic to do too.
  [[nodiscard]] page_copies plan_copies(bool busy);
  void finish_copies(std::vector<std::string> read);

  void leave(job& leaving);
  /// Whether the job cannot go on without its partner.
  [[nodiscard]] bool needs_partner(const job& moving) {
    return moving.transfer != transfer_side::none && !receiver_.has_all(moving.key);
  }

  /// The transfers that have stood still for too long.
  [[nodiscard]] std::vector<sequence_key> overdue(instant now) const;
  [[nodiscard]] std::optional<instant> next_deadline() const;

  [[nodiscard]] std::size_t sending() const { return sender_.size(); }
  [[nodiscard]] std::size_t receiving() const { return receiver_.size(); }
  [[nodiscard]] bool idle() const { return sending() + receiving() == 0; }
  /// A load that has only the counts of the transfers received.
  [[nodiscard]] const instance_load& totals() const { return totals_; }

private:
  [[nodiscard]] transfer_plan plan_for(job& moving, std::uint32_t tokens);

  const engine_limits& limits_;
  sequence_memory& memory_;
  std::map<address, instance_traffic>& mail_;
  kv_sender sender_;
  kv_receiver receiver_;
  std::map<job_id, job*> offered_;
  instance_load totals_;
};

} // namespace troupe
