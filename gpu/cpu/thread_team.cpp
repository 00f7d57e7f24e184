#include "gpu/cpu/thread_team.hpp"

#include <hwy/cache_control.h>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <string>
#include <system_error>

namespace troupe::gpu::cpu {
namespace {

/// How long a thread spins: longer than most waits, and far shorter than a time slice.
constexpr std::chrono::microseconds spin_time{200};
/// After this, a thread that waits lets any other have its core.
constexpr std::chrono::microseconds busy_time{30};

} // namespace

std::optional<claimed_item> share::claim(std::size_t items) const {
  for (std::size_t offset = 0; offset < count; ++offset) {
    const share owner{(index + offset) % count, count};
    const std::size_t first_item = owner.first(items);
    const std::size_t last_item = owner.last(items);
    auto& claimed = progress[owner.index].claimed[parity];
    for (std::uint64_t seen = claimed.load(std::memory_order_relaxed);;) {
      const std::size_t front = first_item + (seen & 0xFFFFFFFF);
      const std::size_t back = last_item - (seen >> 32);
      if (front == back)
        break;
      if (!claimed.compare_exchange_weak(seen, seen + (offset == 0 ? 1 : std::uint64_t{1} << 32),
                                         std::memory_order_relaxed))
        continue;
      claimed_item taken{offset == 0 ? front : back - 1, std::nullopt};
      if (back - front > 1)
        taken.next = offset == 0 ? front + 1 : back - 2;
      return taken;
    }
  }
  return std::nullopt;
}

thread_team::thread_team(unsigned threads) : progress_(threads) {
  try {
    for (std::size_t thread = 1; thread < threads; ++thread)
      threads_.emplace_back([this, thread] { take_part(thread); });
  } catch (const std::system_error& error) {
    stopping_ = true; // Those that did start are about to be joined.
    announce();
    throw std::runtime_error("the system allows only " + std::to_string(threads_.size() + 1) +
                             " of " + std::to_string(threads) + " threads (" + error.what() +
                             "); see --threads");
  }
}

thread_team::~thread_team() {
  stopping_ = true;
  announce();
}

void thread_team::run(std::size_t phases, const work& task) {
  task_ = &task;
  first_phase_ = phases_;
  phases_ += phases;
  announce();
  take_part(0);
}

void thread_team::for_each(std::size_t items, const std::function<void(std::size_t)>& task) {
  std::atomic<std::size_t> next = 0;
  run(1, [&](std::size_t, share) {
    for (std::size_t item = next++; item < items; item = next++)
      task(item);
  });
}

void thread_team::take_part(std::size_t thread) {
  for (std::uint32_t seen = news_; !stopping_; seen = news_) {
    const std::uint64_t phase = shares_done_ / size();
    if (phase >= phases_ && thread == 0)
      return;
    for (std::size_t offset = 0; offset < size() && phase < phases_; ++offset) {
      const std::size_t index = (thread + offset) % size();
      auto& next = progress_[index].phase;
      if (std::uint64_t open = phase;
          next != phase || !next.compare_exchange_strong(open, phase + 1))
        continue;
      progress_[index].claimed[(phase + 1) % 2].store(0, std::memory_order_relaxed);
      (*task_)(phase - first_phase_, {index, size(), progress_.data(), phase % 2});
      if (++shares_done_ % size() == 0)
        announce();
    }
    await_news(seen);
  }
}

void thread_team::announce() {
  ++news_;
  if (sleepers_ > 0)
    syscall(SYS_futex, &news_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void thread_team::await_news(std::uint32_t seen) {
  if (news_ != seen)
    return;
  const auto start = std::chrono::steady_clock::now();
  for (std::chrono::nanoseconds waited{}; news_ == seen && waited < spin_time;
       waited = std::chrono::steady_clock::now() - start) {
    if (waited > busy_time)
      std::this_thread::yield();
    for (int i = 0; i < 8 && news_ == seen; ++i)
      hwy::Pause();
  }
  if (news_ != seen)
    return;
  ++sleepers_;
  syscall(SYS_futex, &news_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  --sleepers_;
}

} // namespace troupe::gpu::cpu
