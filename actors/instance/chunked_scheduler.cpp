#include "actors/instance/row_window.hpp"
#include "actors/instance/scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace troupe {
namespace {

/// A device whose steps are no longer than this, as a CPU's are, is near its full speed at
/// `short_step` tokens, and each further token lengthens the gaps in running streams.
constexpr std::uint32_t small_device_step = 128;
constexpr std::uint32_t short_step = 32;
/// With so many prompts to read, their first tokens matter more than the gaps.
constexpr std::size_t crowd_of_prompts = 4;

class chunked_scheduler final : public scheduler {
public:
  using scheduler::scheduler;

private:
  void plan() override {
    if (const bool evicted = schedule_decodes(); !evicted || in_flight_.empty())
      admit_what_fits();
    if (in_flight_.size() < running_.size())
      schedule_prompts();
  }

  [[nodiscard]] bool takes_stages() const override { return true; }

  [[nodiscard]] bool has_slot() const {
    return running_.size() + handover_.receiving() < limits_.batch_size;
  }

  /// A spare block for each running sequence keeps a newcomer from being evicted at once.
  bool reserve(job& incoming) override {
    return has_slot() && memory_.reserve(incoming.chain, incoming.target(), limits_.batch_tokens,
                                         running_.size());
  }

  /// The stages of a route work at the same time only on different groups of its sequences, so a
  /// step takes one stage's share of them. Returns the `ready_since` of the last to be taken.
  [[nodiscard]] std::uint64_t end_of_group() const {
    std::vector<std::uint64_t> decodes;
    double share = 0;
    for (const job_id id : running_)
      if (const job& each = jobs_.at(id); each.split) {
        share += 1 / static_cast<double>(each.split->stages.size());
        if (each.ready() == 1)
          decodes.push_back(each.split->ready_since);
      }
    const auto group = static_cast<std::ptrdiff_t>(std::ceil(share - 1e-6));
    if (std::ssize(decodes) <= group)
      return std::numeric_limits<std::uint64_t>::max();
    std::ranges::nth_element(decodes, decodes.begin() + group - 1);
    return decodes[group - 1];
  }

  /// Gives each running decode its token. Returns whether any sequence was evicted for that. On a
  /// later stage a single token may be part of a prompt, which keeps its room for longer steps.
  bool schedule_decodes() {
    bool evicted = false;
    std::optional<std::uint64_t> last_of_group;
    for (auto cursor = running_.begin(); cursor != running_.end();) {
      const job_id id = *cursor;
      job& next = jobs_.at(id);
      if (next.split && !last_of_group)
        last_of_group = end_of_group();
      if (next.ready() != 1 || (next.split && next.split->ready_since > *last_of_group)) {
        ++cursor;
      } else if (memory_.reserve(next.chain, next.target(),
                                 std::min(next.gap(), limits_.batch_tokens))) {
        in_flight_.push_back({id, 1});
        ++cursor;
      } else {
        evict(*running_.rbegin());
        evicted = true;
        cursor = running_.lower_bound(id);
      }
    }
    return evicted;
  }

  void admit_what_fits() {
    while (!waiting_.empty() && has_slot()) {
      job& oldest = jobs_.at(*waiting_.begin());
      memory_.match(oldest.chain, oldest.reusable());
      if (!reserve(oldest)) {
        memory_.release(oldest.chain);
        return;
      }
      admit(*waiting_.begin());
    }
  }

  /// The tokens that `prompts` may add to the step's decodes.
  [[nodiscard]] std::uint32_t prompt_budget(std::size_t prompts) const {
    const auto decodes = static_cast<std::uint32_t>(in_flight_.size());
    const bool shortens =
        decodes > 0 && prompts < crowd_of_prompts && limits_.batch_tokens <= small_device_step;
    const std::uint32_t most = shortens ? std::max(short_step, 2 * decodes) : limits_.batch_tokens;
    return std::min(most, limits_.batch_tokens) - decodes;
  }

  /// Half of the budget is the oldest prompt's, so that it ends; the rest goes shortest first, so
  /// that short prompts do not wait for long ones.
  void schedule_prompts() {
    struct prompt {
      std::uint32_t gap;
      std::uint32_t longest;
      piece given;
    };
    std::vector<prompt> prompts;
    row_window window(limits_);
    for (const job_id id : running_) {
      job& each = jobs_.at(id);
      window.count(each);
      if (each.split ? each.ready() < 2
                     : std::ranges::binary_search(in_flight_, id, {}, &piece::id))
        continue;
      if (!each.split) // Another sequence may have computed its prefix meanwhile.
        take_cached(each);
      prompts.push_back(
          {each.ready(), std::min(each.ready(), memory_.longest_step(each.chain)), {id, 0}});
    }
    const auto room_for = [&](const prompt& taker) {
      return window.room_for(jobs_.at(taker.given.id), taker.given.tokens);
    };
    std::erase_if(prompts, [&](const prompt& each) { return room_for(each) == 0; });
    if (prompts.empty())
      return;
    std::uint32_t budget = prompt_budget(prompts.size());
    const auto give = [&](prompt& taker, std::uint32_t most) {
      const std::uint32_t tokens =
          std::min({taker.longest - taker.given.tokens, most, room_for(taker)});
      window.spend(jobs_.at(taker.given.id), tokens);
      taker.given.tokens += tokens;
      budget -= tokens;
    };
    give(prompts.front(), (std::min(budget, room_for(prompts.front())) + 1) / 2);
    std::ranges::stable_sort(prompts, {}, &prompt::gap);
    for (prompt& each : prompts) {
      give(each, budget);
      if (each.given.tokens > 0)
        in_flight_.push_back(each.given);
    }
  }
};

} // namespace

std::unique_ptr<scheduler> make_chunked_scheduler(const engine_limits& limits) {
  return std::make_unique<chunked_scheduler>(limits);
}

} // namespace troupe
