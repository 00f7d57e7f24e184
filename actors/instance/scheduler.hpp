#pragma once

#include "actors/instance/instance_policy.hpp"
#include "actors/instance/kv_transfer.hpp"
#include "actors/instance/page_pool.hpp"
#include "config/configuration.hpp"

#include <set>

namespace troupe {

/// An instance's sequences and their pages. A sequence is the gap between its known and its
/// computed tokens, whether it is a prompt, a decode or a replay. A subclass decides what goes into
/// each step, and how much memory a sequence takes ahead of need.
class scheduler : public instance_policy {
public:
  explicit scheduler(const engine_limits& limits);

  void advance(instant now) final;
  [[nodiscard]] std::optional<instant> next_deadline() const final;
  void apply(orders received) final;
  void receive(instance_traffic&& received) final;
  void drop(address lost) final;
  void drop_all(requeue how, const std::string& reason) final;
  std::uint64_t give_back(std::uint64_t bytes) final;
  step next_step() final;
  void complete(step_result result) final;
  [[nodiscard]] bool idle() const final { return jobs_.empty(); }
  [[nodiscard]] instance_load load() const final;
  [[nodiscard]] std::string describe_step() const final;

protected:
  /// Counts arrivals, so a lower one is older.
  using job_id = std::uint64_t;

  /// A job's part in a route of several stages.
  struct stage_state {
    route stages;
    std::uint32_t stage_index = 0;
    /// What the stages before it have cached.
    std::uint32_t cached_before = 0;
    bool told_next = false;
    /// Every stage has given it memory, and `computed` is where they all start.
    bool flowing = false;
    /// After the first stage: its input, from `taken` on.
    std::string rows;
    std::size_t taken = 0;
    std::uint32_t supplied = 0;
    /// Orders the jobs by when their input came.
    std::uint64_t ready_since = 0;

    [[nodiscard]] bool is_last() const { return stage_index + 1 == stages.size(); }
  };

  enum class transfer_side : std::uint8_t { none, sending, offered, receiving };

  struct job {
    sequence_key key;
    sequence work;
    std::shared_ptr<const sampling_options> sampling;
    page_chain chain;
    std::uint32_t computed = 0;
    std::uint32_t unreported_hits = 0;
    bool evicted = false;
    bool answered = false;
    /// Null for a whole model.
    std::unique_ptr<stage_state> split;
    /// Where its keys and values are to go, or come from.
    address partner;
    transfer_side transfer = transfer_side::none;

    /// The last token of a sequence is nobody's input.
    [[nodiscard]] std::uint32_t target() const {
      return std::min(static_cast<std::uint32_t>(work.tokens.size()), work.end - 1);
    }
    [[nodiscard]] std::uint32_t gap() const { return target() - computed; }
    /// The part of the gap whose input is here.
    [[nodiscard]] std::uint32_t ready() const {
      if (split && !split->flowing)
        return 0;
      return split && split->stage_index > 0 ? split->supplied - computed : gap();
    }
    /// The row before the next position to report must be computed, to have its logits.
    [[nodiscard]] std::span<const token_id> reusable() const {
      const std::uint32_t most = work.reported - 1;
      return std::span(work.tokens)
          .first(split && split->stage_index > 0 ? std::min(most, split->cached_before) : most);
    }
  };

  struct piece {
    job_id id;
    std::uint32_t tokens;
  };

  /// Fills `in_flight_`, calling `admit` for the waiting jobs that it gives pages.
  virtual void plan() = 0;
  [[nodiscard]] virtual bool takes_stages() const { return false; }
  /// Gives pages to a job whose keys and values are to come from elsewhere, if there is room.
  virtual bool reserve(job& incoming) = 0;
  /// A job has entered `waiting_`; has entered `running_` with its prompt done elsewhere; or has
  /// left both.
  virtual void on_arrival(job_id) {}
  virtual void on_takeover(job_id) {}
  virtual void on_leave(job_id) {}
  /// A transfer has let go of its pages.
  virtual void on_release() {}

  /// Moves it from `waiting_` to `running_`.
  void admit(job_id id);
  void take_cached(job& taker);
  /// Frees its pages, and has it replayed.
  void evict(job_id id);

  engine_limits limits_;
  page_pool pool_;
  std::unordered_map<job_id, job> jobs_;
  /// A job that is in neither has run out of credit, or is in a transfer.
  std::set<job_id> running_;
  std::set<job_id> waiting_;
  std::vector<piece> in_flight_;
  kv_sender sender_;
  kv_receiver receiver_;
  std::uint64_t preemptions_ = 0;

private:
  [[nodiscard]] const char* problem_with(const sequence& work) const;
  /// Returns 0 if it has that key already.
  job_id add_job(const sequence_key& key, sequence work, layer_range layers);
  /// 0 for none.
  [[nodiscard]] job_id find(const sequence_key& key) const;
  void start(stage_start order, address decode_instance);
  [[nodiscard]] step_entry entry_for(job& source, std::uint32_t tokens) const;
  void report(const job& source, sequence_update update);
  void finish_piece(const piece& done, entry_result result);
  void go_on(job_id id);
  void note_answered(job& done);
  void count_waiting(const job& counted, int sign);
  void enqueue(job_id id);
  void unschedule(job_id id);
  void set_aside(job_id id);
  void remove(job_id id);
  void requeue_job(job_id id, requeue how, std::string reason, address culprit = {});

  // scheduler_stages.cpp
  void pass_start_on(job& admitted);
  void take_ready(const route_ready& ready);
  void take_rows(stage_rows rows);
  void take_token(const drawn_token& drawn);
  [[nodiscard]] std::vector<float> take_input(stage_state& split, std::uint32_t tokens) const;
  void pass_rows_on(const job& source, std::uint32_t tokens, const std::vector<float>& made);
  void take_pause(const sequence_key& key);
  void pass_pause_on(job& paused);
  void leave_route(job& leaving);
  [[nodiscard]] static address lost_neighbour(const job& part, address lost);

  // scheduler_transfers.cpp
  void offer(job_id id);
  void take_offer(address from, kv_offer offered);
  void take_receipt(address from, const kv_receipt& receipt);
  void move_transfers();
  [[nodiscard]] step plan_copies();
  void finish_copies(step_result result);
  void leave_transfer(job_id id);

  /// Ordered, unlike `jobs_`, so it is the one to walk.
  std::map<sequence_key, job_id> by_key_;
  /// Of `waiting_`, by front door, so that `load` need not walk the queue.
  std::map<std::uint64_t, backlog> waiting_work_;
  /// Offers that there is no room for yet.
  std::set<job_id> offered_;
  bool copying_ = false;
  /// For the next step, which is the first that could write these pages again.
  std::vector<page_range> discards_;
  std::vector<std::uint64_t> recent_prefixes_;
  instant now_{};
  job_id last_job_ = 0;
  std::uint64_t inputs_ = 0;
  /// The counters alone.
  instance_load totals_;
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
