#include "actors/instance/eviction_policy.hpp"
#include "actors/instance/place_loans.hpp"
#include "actors/instance/row_window.hpp"
#include "actors/instance/scheduler.hpp"
#include "base/ensure.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace troupe {
namespace {

/// A device whose steps are no longer than this, as a CPU's are, is near its full speed at
/// `short_step` tokens, and each further token lengthens the gaps in running streams.
constexpr std::uint32_t small_device_step = 128;
constexpr std::uint32_t short_step = 32;
/// With so many prompts to read, their first tokens matter more than the gaps.
constexpr std::size_t crowd_of_prompts = 4;
/// A job whose turn has come gives those that overtook it this many steps to end, which most do.
constexpr std::uint64_t grace_steps = 64;

class chunked_scheduler final : public scheduler {
public:
  using scheduler::scheduler;

private:
  struct prompt {
    share_table::turn_number turn;
    std::uint64_t gap;
    std::uint32_t longest;
    piece given;
  };

  void plan() override {
    const bool evicted = schedule_decodes();
    std::erase_if(in_flight_, is_void);
    if (!evicted || in_flight_.empty()) {
      const bool had_offers = handover_.oldest_offer() != nullptr;
      admit_what_fits();
      if (had_offers)
        exchange_pages();
      std::erase_if(in_flight_, is_void);
    }
    if (in_flight_.size() < running_.size() || loans_.size() > 0)
      schedule_prompts();
    steps_ += in_flight_.empty() ? 0 : 1;
  }

  static bool is_void(const piece& each) { return each.id == 0; }

  void accept_offers() override {
    if (handover_.oldest_offer() != nullptr)
      admit_what_fits();
  }

  void on_standing(job& moved, job_standing standing) override {
    shares_.set(moved, standing);
    if (standing != job_standing::placed)
      loans_.end(moved);
    if (standing == job_standing::sending)
      handover_.interleave_newest();
  }

  void on_end(job& ended) override { shares_.remove(ended); }

  [[nodiscard]] bool takes_stages() const override { return true; }

  [[nodiscard]] bool has_slot() const {
    return running_.size() + handover_.receiving() < limits_.batch_size + loans_.size();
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
        evict(evictions_.for_growth().id);
        evicted = true;
        cursor = running_.lower_bound(id);
      }
    }
    return evicted;
  }

  /// Jobs start in turn. Once the first cannot, the shortest of the others overtake it. They need
  /// room for their replies too, or they would only be evicted as they grow.
  void admit_what_fits() {
    job* first = nullptr;
    while ((first = shares_.first()) != nullptr &&
           (start_within_share(*first, first->target()) || claim(*first))) {
    }
    if (first == nullptr)
      return;
    // While it waits only for those that overtook it, no more do unless they are short.
    const job_id blocked = first->id;
    const std::uint32_t longest = claimant_ == blocked
                                      ? first->target() / eviction_policy::short_ratio
                                      : std::numeric_limits<std::uint32_t>::max();
    for (std::uint32_t places = 0; job* next = shares_.shortest(places);) {
      places = shares_.of(*next).places;
      if (next->id == blocked || next->target() > longest ||
          !start_within_share(*next, next->with_reply()))
        ++places;
      else if (places == 0)
        shares_.move_up(*next);
    }
    while (start_borrower()) {
    }
  }

  /// Starts the shortest of the short requests, if need be in the place of the sequence that has
  /// most left to write.
  bool start_borrower() {
    job* next = shares_.next_borrower();
    if (next == nullptr)
      return false;
    if (!has_slot()) {
      const job* lender = lender_for(*next);
      if (lender == nullptr)
        return false;
      loans_.begin(*lender, *next);
    }
    if (!start_within_share(*next, next->with_reply())) {
      loans_.end(*next);
      return false;
    }
    shares_.move_up(*next);
    return true;
  }

  [[nodiscard]] const job* lender_for(const job& borrower) const {
    if (loans_.is_at_limit())
      return nullptr;
    const job* longest = nullptr;
    for (const job_id id : running_)
      if (const job& each = jobs_.at(id);
          loans_.can_lend(each, borrower) &&
          (longest == nullptr || each.left_to_write() >= longest->left_to_write()))
        longest = &each;
    return longest;
  }

  /// Takes lenders out of the step, until its decodes and `prompts` have a place each.
  void sit_lenders_out(std::vector<prompt>& prompts) {
    const auto is_crowded = [&] { return in_flight_.size() + prompts.size() > limits_.batch_size; };
    const auto id_of = [](const prompt& each) { return each.given.id; };
    const auto is_due = [&](job_id id) {
      return std::ranges::binary_search(in_flight_, id, {}, &piece::id) ||
             std::ranges::binary_search(prompts, id, {}, id_of);
    };
    for (auto next = running_.rbegin(); is_crowded(); ++next) {
      ensure(next != running_.rend(), "only loans let more sequences run than there are places");
      job& lender = jobs_.at(*next);
      if (!loans_.is_lender(lender) || !is_due(lender.id) || !is_due(loans_.partner_of(lender)))
        continue;
      std::erase_if(in_flight_, [&](const piece& each) { return each.id == lender.id; });
      std::erase_if(prompts, [&](const prompt& each) { return id_of(each) == lender.id; });
      place_loans::note_step_missed(lender);
    }
  }

  /// Starts a job if `tokens` of it fit, or if requests that have more than its own can make room.
  bool start_within_share(job& next, std::uint32_t tokens) {
    job* displaced = has_slot() ? nullptr : evictions_.place_for(next);
    if (!has_slot() && displaced == nullptr)
      return false;
    match(next);
    const std::uint64_t pages = memory_.lacking(next.chain, tokens, limits_.batch_tokens) +
                                running_.size() * memory_.block_pages();
    const bool fits = displaced == nullptr && memory_.used() + pages <= limits_.pages;
    return start_after(fits ? std::vector<job*>{} : evictions_.for_share(next, tokens, displaced),
                       next);
  }

  /// Starts a request that has nothing, if it has waited long enough for those that overtook it.
  bool claim(job& first) {
    const job_id before = std::exchange(claimant_, 0);
    if (!shares_.of(first).holders.empty() || !evictions_.is_overtaken(first))
      return false;
    match(first);
    eviction_policy::choice evicted = evictions_.for_turn(first);
    if (evicted) {
      claimant_ = first.id;
      claim_due_ = before == first.id ? claim_due_ : steps_ + grace_steps;
    }
    if (steps_ < claim_due_)
      evicted.reset();
    return start_after(evicted, first);
  }

  void match(job& next) {
    if (next.transfer == transfer_side::offered)
      memory_.match_full_pages(next.chain, next.reusable());
    else
      memory_.match(next.chain, next.reusable());
  }

  /// Evicts these jobs and starts the next, or else lets go of what it has matched.
  bool start_after(const eviction_policy::choice& evicted, job& next) {
    if (!evicted) {
      memory_.release(next.chain);
      return false;
    }
    for (const job* each : *evicted)
      evict(each->id);
    ensure(reserve(next), "the evictions have made room");
    if (next.transfer == transfer_side::offered)
      accept(next);
    else
      admit(next.id);
    return true;
  }

  /// The tokens that `prompts` may add to the step's decodes.
  [[nodiscard]] std::uint32_t prompt_budget(std::size_t prompts) const {
    const auto decodes = static_cast<std::uint32_t>(in_flight_.size());
    const bool shortens =
        decodes > 0 && prompts < crowd_of_prompts && limits_.batch_tokens <= small_device_step;
    const std::uint32_t most = shortens ? std::max(short_step, 2 * decodes) : limits_.batch_tokens;
    return std::min(most, limits_.batch_tokens) - decodes;
  }

  /// Half of the budget goes to a prompt of the request with the lowest turn, so that it ends. The
  /// rest goes shortest first, where a prompt's length includes its request's shorter ones. So a
  /// short request waits neither for a long prompt nor for a request of many.
  void schedule_prompts() {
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
      prompts.push_back({shares_.of(each).turn,
                         each.ready(),
                         std::min(each.ready(), memory_.longest_step(each.chain)),
                         {id, 0}});
    }
    const auto room_for = [&](const prompt& taker) {
      return window.room_for(jobs_.at(taker.given.id), taker.given.tokens);
    };
    std::erase_if(prompts, [&](const prompt& each) { return room_for(each) == 0; });
    sit_lenders_out(prompts);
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
    prompt& oldest = *std::ranges::min_element(prompts, {}, &prompt::turn);
    give(oldest, (std::min(budget, room_for(oldest)) + 1) / 2);
    std::ranges::stable_sort(prompts, {},
                             [](const prompt& each) { return std::pair(each.turn, each.gap); });
    for (std::size_t index = 1; index < prompts.size(); ++index)
      if (prompts[index].turn == prompts[index - 1].turn)
        prompts[index].gap += prompts[index - 1].gap;
    std::ranges::stable_sort(prompts, {}, &prompt::gap);
    for (prompt& each : prompts) {
      give(each, budget);
      if (each.given.tokens > 0)
        in_flight_.push_back(each.given);
    }
  }

  share_table shares_;
  place_loans loans_{limits_.batch_size};
  eviction_policy evictions_{limits_, memory_, shares_, loans_};
  std::uint64_t steps_ = 0;
  /// The job that waits only for those that overtook it, or 0, and the step at which they must go.
  job_id claimant_ = 0;
  std::uint64_t claim_due_ = 0;
};

} // namespace

std::unique_ptr<scheduler> make_chunked_scheduler(const engine_limits& limits) {
  return std::make_unique<chunked_scheduler>(limits);
}

} // namespace troupe
