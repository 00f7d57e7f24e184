#pragma once

#include "messages/steps.hpp"

#include <map>
#include <ranges>

namespace troupe::test {

/// What the engines of a fault run have seen of each job: one attempt at one reply, on one
/// instance. A job is known by its sampling options, which live as long as it does, and whose seed
/// is the number of its request.
class job_ledger {
public:
  struct job {
    std::weak_ptr<const sampling_options> sampling;
    std::uint64_t request = 0;
    const void* engine = nullptr;
    /// The engine of the next stage, once that has run any of its rows.
    const void* next_engine = nullptr;
    /// The rows that it has made and that the next stage has not run.
    std::uint64_t waiting_rows = 0;
  };

  /// The jobs that one reply has had.
  struct reply {
    std::uint32_t jobs = 0;
    bool is_split = false;
  };

  /// Notes an entry of a step, and returns its job's number, which is above 0. `source` is the
  /// number of the job that made its input.
  std::uint32_t note(const void* engine, const step_entry& entry, std::uint32_t source,
                     bool makes_rows) {
    const auto [known, is_new] = numbers_.try_emplace(entry.sampling, last_number_ + 1);
    if (is_new) {
      jobs_[++last_number_] = {entry.sampling, entry.sampling->seed, engine};
      reply& own = replies_[{entry.sampling->seed, entry.sampling->choice}];
      own = {own.jobs + 1, source > 0 || makes_rows};
    }
    jobs_.at(known->second).waiting_rows += makes_rows ? entry.tokens.size() : 0;
    if (const auto before = jobs_.find(source); before != jobs_.end()) {
      before->second.next_engine = engine;
      before->second.waiting_rows -= entry.tokens.size();
    }
    return known->second;
  }

  /// The jobs that their instances still hold.
  [[nodiscard]] auto live_jobs() {
    std::erase_if(numbers_, [](const auto& each) { return each.first.expired(); });
    std::erase_if(jobs_, [](const auto& each) { return each.second.sampling.expired(); });
    return std::views::values(jobs_);
  }

  [[nodiscard]] reply reply_of(std::uint64_t request, std::uint32_t choice) {
    return replies_[{request, choice}];
  }

private:
  std::map<std::weak_ptr<const sampling_options>, std::uint32_t, std::owner_less<>> numbers_;
  std::map<std::uint32_t, job> jobs_;
  std::map<std::pair<std::uint64_t, std::uint32_t>, reply> replies_;
  std::uint32_t last_number_ = 0;
};

} // namespace troupe::test
