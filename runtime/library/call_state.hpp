#pragma once

#include "include/troupe/calls.hpp"
#include "messages/replies.hpp"

#include <condition_variable>
#include <mutex>

namespace troupe {

/// Where a caller's thread and the node's actors meet. The actors only ever leave things here, so
/// none of the caller's code runs on their threads.
class v1::detail::call_state {
public:
  /// A deadline is checked while the caller waits, and whenever text comes.
  explicit call_state(std::optional<duration> deadline = {});

  /// The actors use the next four. Whatever comes after the call's end is dropped.
  void watch(net::reader_events events);
  void finish(batch_answer answer);
  /// Returns false if the reader lags.
  bool append(std::string_view text, bool last);
  void fail(const call_error& error);

  /// The caller uses the rest. Those that take something wait for it, and throw `call_error`.
  void cancel();
  bool wait_for(duration timeout);
  batch_answer take_answer();
  std::string take_text();
  /// Returns nothing after the last line.
  std::optional<std::string> take_line();

private:
  template <class Condition>
  void wait(std::unique_lock<std::mutex>& lock, Condition is_met);
  void abort(const call_error& error);
  void keep_deadline();
  void end();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<duration> deadline_;
  instant start_ = std::chrono::steady_clock::now();
  /// The events hold actors' handles, which must not outlive the node; so they go at the call's
  /// end.
  net::reader_events events_;
  bool ended_ = false;
  std::optional<call_error> error_;
  std::optional<batch_answer> answer_;
  std::string text_;
  std::size_t read_ = 0;
  bool lagging_ = false;
};

using shared_call = std::shared_ptr<v1::detail::call_state>;

/// The node's ends of a call to a function and to a route. Each fails it if dropped unanswered.
std::shared_ptr<direct_caller> make_direct_caller(shared_call call);
std::shared_ptr<net::http_exchange> make_direct_exchange(shared_call call,
                                                         net::incoming_request request);

/// Throws `call_error` for what is not JSON.
boost::json::value read_reply(std::string_view text);

/// Clamps a time, so that even nanoseconds::max() can be added to a clock's reading.
inline duration within_reason(duration time) {
  return std::clamp<duration>(time, duration::zero(), std::chrono::years(10));
}

} // namespace troupe
