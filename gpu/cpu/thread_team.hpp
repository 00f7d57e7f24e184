#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace troupe::gpu::cpu {

/// One of the equal shares into which a piece of work is cut.
struct share {
  std::size_t index = 0;
  std::size_t count = 1;

  /// Its part of `items` is [first, last).
  [[nodiscard]] std::size_t first(std::size_t items) const { return items * index / count; }
  [[nodiscard]] std::size_t last(std::size_t items) const { return items * (index + 1) / count; }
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

  [[nodiscard]] std::size_t size() const { return claims_.size(); }

  using work = std::function<void(std::size_t phase, share part)>;

  /// Calls `task`, which must not throw, for each share of each phase.
  void run(std::size_t phases, const work& task);

  /// Calls `task` for each item, in no order.
  void for_each(std::size_t items, const std::function<void(std::size_t item)>& task);

private:
  struct alignas(64) claim {
    /// The first phase whose share of this number nobody has taken.
    std::atomic<std::uint64_t> phase = 0;
  };

  /// Works until every phase so far is done, or for ever if `thread` is not the caller.
  void take_part(std::size_t thread);
  void announce();
  void await_news(std::uint32_t seen);

  std::vector<claim> claims_;
  /// Only a thread that holds a share reads these two, and they do not change while one does.
  const work* task_ = nullptr;
  std::uint64_t first_phase_ = 0;
  /// Phases are counted over the team's life.
  alignas(64) std::atomic<std::uint64_t> phases_ = 0;
  std::atomic<std::uint64_t> shares_done_ = 0;
  std::atomic<std::uint32_t> news_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

} // namespace troupe::gpu::cpu
