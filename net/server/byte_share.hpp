#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace troupe::net {

/// The bytes that a server holds for all its clients together.
using byte_total = std::atomic<std::size_t>;

/// One holder's part of a total, which must outlive it. It may be given back on any thread.
class byte_share {
public:
  explicit byte_share(byte_total& total) : total_(total) {}
  byte_share(byte_share&& other) noexcept
      : total_(other.total_), bytes_(std::exchange(other.bytes_, 0)) {}
  byte_share& operator=(byte_share&&) = delete;
  ~byte_share() { set(0); }

  void set(std::size_t bytes) {
    if (const std::size_t before = std::exchange(bytes_, bytes); before != bytes)
      total_ += bytes - before;
  }

  /// Sets the share and returns true, unless growing would take the total past `limit`.
  [[nodiscard]] bool try_set(std::size_t bytes, std::size_t limit) {
    if (bytes > bytes_ && total_ + (bytes - bytes_) > limit)
      return false;
    set(bytes);
    return true;
  }

private:
  byte_total& total_;
  std::size_t bytes_ = 0;
};

} // namespace troupe::net
