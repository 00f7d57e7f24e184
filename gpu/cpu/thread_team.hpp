#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace troupe::gpu::cpu {

/// How far a team has got with the shares of one number.
struct alignas(64) share_progress {
  /// The first phase whose share nobody has taken.
  std::atomic<std::uint64_t> phase = 0;
  /// For even and odd phases, the share's items that are claimed: those from the front in the low
  /// half, and those from the back in the high half.
  std::atomic<std::uint64_t> claimed[2] = {0, 0};
};

struct claimed_item {
  std::size_t item;
  /// The item that this thread is likely to claim next, so worth fetching ahead.
  std::optional<std::size_t> next;
};

/// One of the equal shares into which a piece of work is cut.
struct share {
  std::size_t index = 0;
  std::size_t count = 1;
  share_progress* progress = nullptr;
  std::size_t parity = 0;

  /// Its part of `items` is [first, last).
  [[nodiscard]] std::size_t first(std::size_t items) const { return items * index / count; }
  [[nodiscard]] std::size_t last(std::size_t items) const { return items * (index + 1) / count; }

  /// The next of its own items, and after those the last that another share has not reached: cores
  /// differ in speed, and items in cost. All of a phase's calls name the same number of `items`.
  [[nodiscard]] std::optional<claimed_item> claim(std::size_t items) const;
};

/// Threads that go through phases of work together; the caller is one of them.
///
/// A phase ends when its shares are done, not when every thread has arrived: a thread does its own
/// share, then any that nobody has begun. A model's step has hundreds of phases, so with a plain
/// barrier one thread that the system has set aside would cost a time slice at each.
class thread_team {
public:
  explicit thread_team(unsigned threads);
  thread_team(const thread_team&) = delete;
  thread_team& operator=(const thread_team&) = delete;
  ~thread_team();

  [[nodiscard]] std::size_t size() const { return progress_.size(); }

  using work = std::function<void(std::size_t phase, share part)>;

  /// Calls `task`, which must not throw, for each share of each phase.
  void run(std::size_t phases, const work& task);

  /// Calls `task` for each item, in no order.
  void for_each(std::size_t items, const std::function<void(std::size_t item)>& task);

private:
  /// Works until every phase so far is done, or for ever if `thread` is not the caller.
  void take_part(std::size_t thread);
  void announce();
  void await_news(std::uint32_t seen);

  std::vector<share_progress> progress_;
  /// Only a share's holder reads the task and its first phase, and neither changes while one does.
  const work* task_ = nullptr;
  std::uint64_t first_phase_ = 0;
  /// The number of phases, counted over the team's life.
  alignas(64) std::atomic<std::uint64_t> phases_ = 0;
  std::atomic<std::uint64_t> shares_done_ = 0;
  std::atomic<std::uint32_t> news_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

} // namespace troupe::gpu::cpu
