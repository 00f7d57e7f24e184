#pragma once

#include "actors/instance/instance_policy.hpp"
#include "actors/instance/kv_handover.hpp"
#include "actors/instance/pipeline.hpp"
#include "actors/instance/share_table.hpp"
#include "actors/instance/snapshot_planner.hpp"
#include "config/configuration.hpp"

#include <set>

namespace troupe {

/// An instance's jobs and their pages. A subclass decides what goes into each step, and how much
/// memory a job takes ahead of need.
class scheduler : public instance_policy {
public:
  explicit scheduler(const engine_limits& limits);

  void advance(instant now) final;
  [[nodiscard]] std::optional<instant> next_deadline() const final {
    return handover_.next_deadline();
  }
  void apply(orders received) final;
  void receive(instance_traffic&& received) final;
  void drop(address lost) final;
  void drop_all(requeue how, const std::string& reason) final;
  std::uint64_t release_memory(std::uint64_t bytes) final;
  step next_step() final;
  void complete(step_result result) final;
  [[nodiscard]] bool idle() const final { return jobs_.empty(); }
  [[nodiscard]] instance_load load() const final;
  [[nodiscard]] std::string describe_step() const final;

protected:
  struct piece {
    /// It is 0 if the job has been evicted since.
    job_id id;
    std::uint32_t tokens;
  };

  /// Fills `in_flight_`, calling `admit` for the waiting jobs that it gives pages.
  virtual void plan() = 0;
  [[nodiscard]] virtual bool takes_stages() const { return false; }
  /// Gives pages to a job whose keys and values are to come from elsewhere, if there is room.
  virtual bool reserve(job& incoming) = 0;
  /// Accepts the offered jobs that there is room for: by default, the oldest first.
  virtual void accept_offers();
  virtual void on_standing(job&, job_standing) {}
  /// A job is about to be forgotten.
  virtual void on_end(job&) {}
  /// A job has entered `waiting_`.
  virtual void on_arrival(job_id) {}
  /// A job whose prompt was done elsewhere has entered `running_`.
  virtual void on_takeover(job_id) {}
  /// A job has left `waiting_` or `running_`, and is in neither.
  virtual void on_leave(job_id) {}
  /// A transfer has let go of its pages.
  virtual void on_release() {}

  /// Moves a job from `waiting_` to `running_`.
  void admit(job_id id);
  /// Asks for the keys and values of an offered job, which has been given its pages.
  void accept(job& incoming);
  /// Sends the chunks and receipts that are due, and runs the jobs that have arrived whole.
  void exchange_pages();
  void take_cached(job& taker);
  /// Frees a job's place and pages, and has it replayed. Its piece of the step is void.
  void evict(job_id id);

  engine_limits limits_;
  sequence_memory memory_;
  std::unordered_map<job_id, job> jobs_;
  /// A job that is in neither has run out of credit, or is in a transfer.
  std::set<job_id> running_;
  std::set<job_id> waiting_;
  std::vector<piece> in_flight_;
  kv_handover handover_;
  std::uint64_t preemptions_ = 0;

private:
  [[nodiscard]] const char* problem_with(const sequence& work) const;
  /// Returns the new job, or null if there is one with that key already.
  job* add_job(const sequence_key& key, sequence work, layer_range layers);
  /// The job with that key, or null.
  [[nodiscard]] job* find(const sequence_key& key);
  /// The job with that key if it is running as a stage, or else null.
  [[nodiscard]] job* find_stage(const sequence_key& key);
  void start(stage_start order, address decode_instance);
  void take_stage_traffic(instance_traffic& received);
  void take_transfer_traffic(instance_traffic& received);
  void move_transfers();
  /// The running jobs that are still reading their prompts.
  [[nodiscard]] std::vector<job*> reading_prompts();

  [[nodiscard]] step_entry entry_for(job& source, std::uint32_t tokens);
  void report(const job& source, sequence_update update);
  void finish_piece(job& owner, std::uint32_t tokens, entry_result result, duration time);
  void go_on(job& next);
  void note_answered(job& done);
  void count_waiting(const job& counted, int sign);
  void enqueue(job_id id);
  void unschedule(job_id id);
  void set_aside(job_id id);
  void remove(job_id id);
  void requeue_job(job_id id, requeue how, std::string reason, address culprit = {});

  pipeline pipeline_;
  snapshot_planner planner_;
  /// The jobs in a fixed order, which `jobs_` lacks.
  std::map<sequence_key, job_id> by_key_;
  /// The work in `waiting_` by front door, so that `load` need not walk the queue.
  std::map<std::uint64_t, backlog> waiting_work_;
  /// Whether the step in flight, or else the last one, copies pages.
  bool copying_ = false;
  /// Pages for the next step to discard, which is the first that could write them again.
  std::vector<page_range> discards_;
  std::vector<std::uint64_t> recent_prefixes_;
  instant now_{};
  job_id last_job_ = 0;
  std::uint64_t served_ = 0;
};

/// Each step first advances every decode, then spends the rest of a token budget on pieces of
/// prompts. Pages are taken as needed, and the requests share them and the places fairly.
std::unique_ptr<scheduler> make_chunked_scheduler(const engine_limits& limits);

/// Under `fifo`, `orca` and `splitwise`, a prompt takes one step, and memory is reserved whole.
std::unique_ptr<scheduler> make_reserving_scheduler(const engine_limits& limits,
                                                    const scheduling_settings& settings);

inline std::unique_ptr<scheduler> make_scheduler(const engine_limits& limits,
                                                 const scheduling_settings& settings) {
  return settings.scheduler == scheduler_kind::chunked ? make_chunked_scheduler(limits)
                                                       : make_reserving_scheduler(limits, settings);
}

} // namespace troupe
