#pragma once

#include <algorithm>
#include <chrono>
#include <list>

namespace troupe::net {

/// Decides which connections a server keeps. Each is *busy* or *idle* in one of the seats, or else
/// *surplus*: it is kept only to be told that there is no room.
template <class Connection>
class seating {
public:
  using instant = std::chrono::steady_clock::time_point;

  /// A connection that has been quiet for less may well be about to send a request.
  static constexpr std::chrono::seconds least_idle_time{1};

private:
  struct occupant {
    Connection* connection = nullptr;
    instant idle_since;
  };
  using row = std::list<occupant>;

public:
  /// Kept by each connection.
  class place {
    friend class seating;
    row* row_ = nullptr;
    typename row::iterator at_;
  };

  explicit seating(std::size_t seats) : seats_(seats) {}

  [[nodiscard]] std::size_t seats() const { return seats_; }
  [[nodiscard]] bool has_free_seat() const { return busy_.size() + idle_.size() < seats_; }
  [[nodiscard]] bool is_surplus(const place& own) const { return own.row_ == &surplus_; }
  [[nodiscard]] bool is_crowded() const {
    return surplus_.size() >= std::clamp<std::size_t>(seats_ / 8, 1, 64);
  }

  /// The next two are null if there is none.
  [[nodiscard]] Connection* oldest_surplus() const {
    return surplus_.empty() ? nullptr : surplus_.front().connection;
  }
  [[nodiscard]] Connection* longest_idle(instant now) const {
    return !idle_.empty() && idle_.front().idle_since + least_idle_time <= now
               ? idle_.front().connection
               : nullptr;
  }

  /// It is surplus until `seat` is called.
  void enter(place& own, Connection& connection) {
    own.row_ = &surplus_;
    own.at_ = surplus_.insert(surplus_.end(), {&connection, {}});
  }

  void seat(place& own) { move(own, busy_); }

  void note_busy(place& own) {
    if (own.row_ == &idle_)
      move(own, busy_);
  }

  void note_idle(place& own, instant now) {
    if (own.row_ != &busy_)
      return;
    move(own, idle_);
    own.at_->idle_since = now;
  }

  void leave(place& own) {
    if (own.row_ != nullptr)
      own.row_->erase(own.at_);
    own.row_ = nullptr;
  }

private:
  static void move(place& own, row& to) {
    to.splice(to.end(), *own.row_, own.at_);
    own.row_ = &to;
  }

  std::size_t seats_;
  /// Each is in the order of arrival.
  row busy_;
  row idle_;
  row surplus_;
};

} // namespace troupe::net
