#pragma once

#include "actors/instance/page_pool.hpp"
#include "config/configuration.hpp"
#include "messages/records.hpp"
#include "messages/steps.hpp"

#include <map>
#include <set>

namespace troupe {

/// An instance's sequences and their pages. A sequence is the gap between its known and its
/// computed tokens, whether it is a prompt, a decode or a replay. A subclass decides what goes into
/// each step, and how much memory a sequence takes ahead of need.
class scheduler {
public:
  /// By dispatcher.
  using updates = std::map<address, std::vector<sequence_update>>;

  explicit scheduler(const engine_limits& limits);
  scheduler(const scheduler&) = delete;
  scheduler& operator=(const scheduler&) = delete;
  virtual ~scheduler() = default;

  /// Returns the starts that were refused. May be called while a step runs, as may `drop`.
  std::vector<sequence_update> apply(orders received);
  /// Drops the sequences of the dispatchers that `lost` covers.
  void drop(address lost);
  /// Drops every sequence, and says so to its dispatcher.
  updates drop_all(hand_back how, const std::string& reason);

  /// Empty if there is nothing to do. Otherwise `complete` must come before the next call.
  step next_step();
  updates complete(step_result result);

  [[nodiscard]] bool idle() const { return jobs_.empty(); }
  /// All but the speed and the busy time. Takes time in proportion to the queue.
  [[nodiscard]] instance_load load() const;
  /// The step in flight, for the log.
  [[nodiscard]] std::string describe_step() const;

protected:
  /// Counts arrivals, so a lower one is older.
  using job_id = std::uint64_t;

  struct job {
    address dispatcher;
    lease_id lease = 0;
    sequence work;
    std::shared_ptr<const sampling_options> sampling;
    page_chain chain;
    std::uint32_t computed = 0;
    std::uint32_t unreported_hits = 0;
    bool evicted = false;
    bool answered = false;

    /// The last token of a sequence is nobody's input.
    [[nodiscard]] std::uint32_t target() const {
      return std::min(static_cast<std::uint32_t>(work.tokens.size()), work.end - 1);
    }
    [[nodiscard]] std::uint32_t gap() const { return target() - computed; }
    /// The row before the next position to report must be computed, to have its logits.
    [[nodiscard]] std::span<const token_id> reusable() const {
      return std::span(work.tokens).first(work.reported - 1);
    }
  };

  struct piece {
    job_id id;
    std::uint32_t tokens;
  };

  /// Fills `in_flight_`, moving jobs from `waiting_` to `running_` as it gives them pages.
  virtual void plan() = 0;
  /// A job has entered `waiting_`, or has left both that and `running_`.
  virtual void on_arrival(job_id) {}
  virtual void on_leave(job_id) {}

  void take_cached(job& taker);
  /// Frees its pages, and has it wait to be replayed.
  void evict(job_id id);

  engine_limits limits_;
  page_pool pool_;
  std::unordered_map<job_id, job> jobs_;
  /// A job that is in neither has run out of credit.
  std::set<job_id> running_;
  std::set<job_id> waiting_;
  std::vector<piece> in_flight_;
  std::uint64_t preemptions_ = 0;

private:
  [[nodiscard]] const char* problem_with(const sequence_start& start) const;
  [[nodiscard]] static step_entry entry_for(const job& source, std::uint32_t tokens);
  void remember_prefix(const sequence& work);
  void enqueue(job_id id);
  void set_aside(job_id id);
  void remove(job_id id);

  /// Ordered, unlike `jobs_`, so it is the one to walk.
  std::map<std::pair<address, lease_id>, job_id> by_lease_;
  std::vector<std::uint64_t> recent_prefixes_;
  job_id last_job_ = 0;
  std::uint64_t served_ = 0;
};

/// Each step first advances every decode, then spends the rest of a token budget on pieces of
/// prompts. Pages are taken as needed; when they run out, the newest sequence is evicted.
std::unique_ptr<scheduler> make_chunked_scheduler(const engine_limits& limits);

/// `fifo`, `orca` or `splitwise`: a prompt takes one step, and memory is reserved whole.
std::unique_ptr<scheduler> make_reserving_scheduler(const engine_limits& limits,
                                                    const scheduling_settings& settings);

inline std::unique_ptr<scheduler> make_scheduler(const engine_limits& limits,
                                                 const scheduling_settings& settings) {
  return settings.scheduler == scheduler_kind::chunked ? make_chunked_scheduler(limits)
                                                       : make_reserving_scheduler(limits, settings);
}

} // namespace troupe
