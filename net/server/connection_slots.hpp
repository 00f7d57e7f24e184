#pragma once

#include <algorithm>
#include <chrono>
#include <list>

namespace troupe::net {

/// Decides which connections a server keeps. Each is *busy* or *idle* in one of the slots, or else
/// *surplus*: it is kept only to be told that there is no room.
template <class Connection>
class connection_slots {
public:
  using instant = std::chrono::steady_clock::time_point;

  /// A connection that has been quiet for less may well be about to send a request.
  static constexpr std::chrono::seconds least_idle_time{1};

private:
  struct entry {
    Connection* connection = nullptr;
    instant idle_since;
  };
  using queue = std::list<entry>;

public:
  /// A connection's own record of where it stands.
  class handle {
    friend class connection_slots;
    queue* queue_ = nullptr;
    typename queue::iterator at_;
  };

  explicit connection_slots(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] std::size_t limit() const { return limit_; }
  [[nodiscard]] bool has_free_slot() const { return busy_.size() + idle_.size() < limit_; }
  [[nodiscard]] bool is_surplus(const handle& own) const { return own.queue_ == &surplus_; }
  [[nodiscard]] bool is_crowded() const {
    return surplus_.size() >= std::clamp<std::size_t>(limit_ / 8, 1, 64);
  }

  /// Each returns a connection that could be closed to make room, or null if there is none.
  [[nodiscard]] Connection* oldest_surplus() const {
    return surplus_.empty() ? nullptr : surplus_.front().connection;
  }
  [[nodiscard]] Connection* longest_idle(instant now) const {
    return !idle_.empty() && idle_.front().idle_since + least_idle_time <= now
               ? idle_.front().connection
               : nullptr;
  }

  /// Adds a new connection, which is surplus until `admit` is called.
  void enter(handle& own, Connection& connection) {
    own.queue_ = &surplus_;
    own.at_ = surplus_.insert(surplus_.end(), {&connection, {}});
  }

  void admit(handle& own) { move(own, busy_); }

  void note_busy(handle& own) {
    if (own.queue_ == &idle_)
      move(own, busy_);
  }

  void note_idle(handle& own, instant now) {
    if (own.queue_ != &busy_)
      return;
    move(own, idle_);
    own.at_->idle_since = now;
  }

  void leave(handle& own) {
    if (own.queue_ != nullptr)
      own.queue_->erase(own.at_);
    own.queue_ = nullptr;
  }

private:
  static void move(handle& own, queue& to) {
    to.splice(to.end(), *own.queue_, own.at_);
    own.queue_ = &to;
  }

  std::size_t limit_;
  /// Each queue is in the order of arrival.
  queue busy_;
  queue idle_;
  queue surplus_;
};

} // namespace troupe::net
