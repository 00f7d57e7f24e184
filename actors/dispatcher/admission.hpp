#pragma once

#include "config/configuration.hpp"
#include "messages/replies.hpp"

#include <set>
#include <unordered_map>

namespace troupe {

/// A service's queue limit, and its requests' deadlines.
class admission {
public:
  explicit admission(const admission_settings& settings) : settings_(settings) {}

  /// Returns the refusal, if the request is not admitted.
  std::optional<request_failure> admit(request_id id, instant now);
  /// Restarts its timeout.
  void note_progress(request_id id, instant now) { last_progress(id) = now; }
  /// The same without a search for each token. It lasts until the request is removed or expires.
  instant& last_progress(request_id id) { return entries_.at(id).last_progress; }
  /// It leaves the queue, and the latency limit is met. Later calls change nothing.
  void note_first_token(request_id id);
  /// Does nothing for a request that has expired.
  void remove(request_id id);

  /// Removes the requests whose time is up, and says what to tell them.
  std::vector<std::pair<request_id, request_failure>> expire(instant now);
  /// `expire` need not be called before this.
  [[nodiscard]] std::optional<instant> next_deadline() const;

private:
  struct entry {
    instant arrival;
    instant last_progress;
    /// Its key in `deadlines_`, which may be earlier than the true deadline.
    instant listed_deadline;
    bool has_first_token = false;
  };

  void list_deadline(request_id id, entry& times);
  [[nodiscard]] duration retry_delay(instant now) const;

  admission_settings settings_;
  std::unordered_map<request_id, entry> entries_;
  /// Requests with no first token, oldest first.
  std::set<std::pair<instant, request_id>> queue_;
  std::set<std::pair<instant, request_id>> deadlines_;
};

} // namespace troupe
