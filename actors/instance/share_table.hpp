#pragma once

#include "actors/instance/job.hpp"

#include <map>
#include <optional>
#include <tuple>
#include <utility>

namespace troupe {

/// What a job has of its instance. A *place* is one of the `batch_size` sequences of a step.
enum class job_standing : std::uint8_t {
  /// It has nothing and asks for nothing, as when it waits for its reader.
  aside,
  waiting,
  /// It has a place and pages.
  placed,
  /// It has only pages, which are on their way to another instance.
  sending,
};

/// The requests on an instance: what each holds, and whose turn it is. Every operation takes time
/// logarithmic in the number of jobs that wait.
class share_table {
public:
  /// Orders the requests. One takes its turn on arrival, and a new one each time that a sequence
  /// of its has been served, so a lower turn has gone longer without. The second number is 0
  /// unless the request has moved up behind another, whose first number it then shares.
  using turn_number = std::pair<std::uint64_t, std::uint64_t>;

  /// One request's jobs, oldest first.
  struct share {
    turn_number turn;
    std::map<job_id, job*> waiting;
    /// Those that have pages.
    std::map<job_id, job*> holders;
    std::uint32_t places = 0;
    /// All that it has here, of any standing.
    std::map<job_id, job_standing> standings;
  };

  /// The job must stay where it is until it is removed.
  void set(job& moved, job_standing standing);
  void remove(job& ended);
  /// Moves a request that has started out of turn up behind the first that waits in its own. If it
  /// is evicted, its reply then does not pause for the whole queue.
  void move_up(const job& member);

  [[nodiscard]] const share& of(const job& member) const { return shares_.at(owner_of(member)); }
  /// The requests that have pages, by their turn.
  [[nodiscard]] const std::map<turn_number, const share*>& holding() const { return holding_; }

  /// The next job of the request with the fewest places, and among those the lowest turn; or null.
  [[nodiscard]] job* first() const { return by_turn_.empty() ? nullptr : by_turn_.begin()->second; }
  /// The shortest next job among the requests with the fewest places, but at least `places`; or
  /// null. Its expected reply counts too. Jobs that were evicted are left out.
  [[nodiscard]] job* shortest(std::uint32_t places) const;
  /// The next job of the request that has least to write, among the short ones that have no place;
  /// or null.
  [[nodiscard]] job* next_borrower() const {
    return borrowers_.empty() ? nullptr : borrowers_.begin()->second;
  }

private:
  /// Whom a share belongs to: a dispatcher, and the request's number there.
  using owner = std::pair<address, std::uint64_t>;
  using size_key = std::tuple<std::uint32_t, std::size_t, turn_number>;
  using borrower_key = std::pair<std::uint64_t, turn_number>;

  static std::optional<borrower_key> key_to_borrow(const share& waiting);
  static owner owner_of(const job& member) { return {member.key.dispatcher, member.work.request}; }
  void set_turn(share& moved, turn_number turn);
  void list(const share& listed);
  void unlist(const share& listed);

  std::map<owner, share> shares_;
  std::map<turn_number, const share*> holding_;
  /// Each request's next job, by its places and then by its turn, or by the job's size.
  std::map<std::pair<std::uint32_t, turn_number>, job*> by_turn_;
  std::map<size_key, job*> by_size_;
  std::map<borrower_key, job*> borrowers_;
  std::uint64_t last_turn_ = 0;
};

} // namespace troupe
