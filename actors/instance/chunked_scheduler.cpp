#include "actors/instance/scheduler.hpp"

#include <algorithm>

namespace troupe {
namespace {

class chunked_scheduler final : public scheduler {
public:
  using scheduler::scheduler;

private:
  void plan() override {
    if (const bool evicted = schedule_decodes(); !evicted || running_.empty())
      admit();
    if (in_flight_.size() < running_.size())
      schedule_prompts();
  }

  /// Returns whether any sequence was evicted.
  bool schedule_decodes() {
    bool evicted = false;
    for (auto place = running_.begin(); place != running_.end();) {
      const job_id id = *place;
      job& next = jobs_.at(id);
      if (next.gap() > 1) {
        ++place;
      } else if (pool_.grow(next.chain, next.target())) {
        in_flight_.push_back({id, 1});
        ++place;
      } else {
        evict(*running_.rbegin());
        evicted = true;
        place = running_.lower_bound(id);
      }
    }
    return evicted;
  }

  void admit() {
    while (!waiting_.empty() && running_.size() < limits_.batch_size) {
      job& oldest = jobs_.at(*waiting_.begin());
      pool_.take_cached(oldest.chain, oldest.reusable());
      // A spare page for each running sequence keeps a newcomer from being evicted at once.
      if (!pool_.grow(oldest.chain, oldest.target(), running_.size())) {
        pool_.release(oldest.chain);
        return;
      }
      running_.insert(waiting_.extract(waiting_.begin()));
    }
  }

  /// Half of the budget is the oldest prompt's, so that it ends; the rest goes shortest first, so
  /// that short prompts do not wait for long ones.
  void schedule_prompts() {
    std::vector<std::pair<std::uint32_t, piece>> prompts; // With their gaps.
    for (const job_id id : running_) {
      if (std::ranges::binary_search(in_flight_, id, {}, &piece::id))
        continue;
      take_cached(jobs_.at(id)); // Another sequence may have computed its prefix meanwhile.
      prompts.push_back({jobs_.at(id).gap(), {id, 0}});
    }
    auto budget = static_cast<std::uint32_t>(limits_.batch_tokens - in_flight_.size());
    const auto give = [&budget](std::pair<std::uint32_t, piece>& prompt, std::uint32_t most) {
      const std::uint32_t tokens = std::min(prompt.first - prompt.second.tokens, most);
      prompt.second.tokens += tokens;
      budget -= tokens;
    };
    give(prompts.front(), (budget + 1) / 2);
    std::ranges::stable_sort(prompts, {}, [](const auto& prompt) { return prompt.first; });
    for (auto& prompt : prompts) {
      give(prompt, budget);
      if (prompt.second.tokens > 0)
        in_flight_.push_back(prompt.second);
    }
  }
};

} // namespace

std::unique_ptr<scheduler> make_chunked_scheduler(const engine_limits& limits) {
  return std::make_unique<chunked_scheduler>(limits);
}

} // namespace troupe
