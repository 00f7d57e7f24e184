#pragma once

#include "config/configuration.hpp"
#include "messages/replies.hpp"

#include <set>
#include <unordered_map>

namespace troupe {

/// A service's queue of requests that wait to be served, and their deadlines.
class admission {
public:
  struct expiry {
    request_id id = 0;
    request_failure failure;
    /// Whether it made no progress for too long, as against passing its limit.
    bool stalled = false;
  };

  explicit admission(const admission_settings& settings) : settings_(settings) {}

  [[nodiscard]] const admission_settings& settings() const { return settings_; }

  /// Returns the refusal of a new request, if `max_queue` are waiting already.
  [[nodiscard]] std::optional<request_failure> refusal(std::uint32_t max_queue, instant now) const;
  /// Puts a request in the queue. It expires `limit` after now, or when it makes no progress.
  void admit(request_id id, std::optional<duration> limit, instant now);
  /// Replaces a request's limit, which still counts from its arrival.
  void set_limit(request_id id, std::optional<duration> limit);
  void leave_queue(request_id id) { queue_.erase({entries_.at(id).arrival, id}); }
  /// Takes the request out of the queue, and lifts its limit.
  void note_first_token(request_id id);
  /// When the request last made progress. The reference lasts until it is removed.
  instant& last_progress(request_id id) { return entries_.at(id).last_progress; }
  void remove(request_id id);

  /// A request whose time is up, which the caller must remove.
  std::optional<expiry> next_expired(instant now);
  /// No request expires before this.
  [[nodiscard]] std::optional<instant> next_deadline() const;

  [[nodiscard]] bool contains(request_id id) const { return entries_.contains(id); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  /// One of the requests, of which there must be some.
  [[nodiscard]] request_id any() const { return deadlines_.begin()->second; }

private:
  struct entry {
    instant arrival;
    instant last_progress;
    std::optional<duration> limit;
    /// Its key in `deadlines_`, which may be earlier than the true deadline.
    instant listed_deadline;
  };

  void list_deadline(request_id id, entry& times);
  [[nodiscard]] duration retry_delay(instant now) const;

  admission_settings settings_;
  std::unordered_map<request_id, entry> entries_;
  /// The requests that wait, oldest first.
  std::set<std::pair<instant, request_id>> queue_;
  std::set<std::pair<instant, request_id>> deadlines_;
};

} // namespace troupe
