#pragma once

#include "actors/instance/page_pool.hpp"
#include "messages/records.hpp"
#include "messages/steps.hpp"

#include <map>
#include <set>

namespace troupe {

/// Continuous batching by token budget. A sequence is the gap between its known and its computed
/// tokens, whether it is a prompt, a decode or a replay. Each step first advances every decode,
/// then spends what is left on pieces of prompts. Pages are taken as needed; when they run out, the
/// newest sequence is evicted and later replayed.
class chunked_scheduler {
public:
  /// By dispatcher.
  using updates = std::map<address, std::vector<sequence_update>>;

  explicit chunked_scheduler(const engine_limits& limits);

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
  /// All but the speed. Takes time in proportion to the queue.
  [[nodiscard]] instance_load load() const;

private:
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
  };

  struct piece {
    job_id id;
    std::uint32_t tokens;
  };

  [[nodiscard]] const char* problem_with(const sequence_start& start) const;
  void take_cached(job& taker);
  bool schedule_decodes();
  void admit();
  void schedule_prompts();
  [[nodiscard]] static step_entry entry_for(const job& source, std::uint32_t tokens);
  void remember_prefix(const sequence& work);
  void set_aside(job_id id);
  void remove(job_id id);

  engine_limits limits_;
  page_pool pool_;
  std::map<job_id, job> jobs_;
  std::map<std::pair<address, lease_id>, job_id> by_lease_;
  /// A job that is in neither has run out of credit.
  std::set<job_id> running_;
  std::set<job_id> waiting_;
  std::vector<piece> in_flight_;
  std::vector<std::uint64_t> recent_prefixes_;
  job_id last_job_ = 0;
  std::uint64_t served_ = 0;
};

} // namespace troupe
