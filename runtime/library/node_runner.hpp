#pragma once

#include "include/troupe/node.hpp"
#include "runtime/library/functions.hpp"
#include "runtime/serve.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace troupe {

/// Runs a node on a thread of its own, and guards the way in against its end.
class v1::node::runner {
public:
  runner(const std::vector<std::string>& arguments, std::vector<user_service> functions);

  /// Gives `action` the `node_handle`, or throws `call_error` if the node has ended.
  template <class Action>
  auto enter(Action action) {
    std::unique_lock lock = lock_handle();
    return action(*handle_);
  }

  void request_stop() { thread_.request_stop(); }
  /// Whether the node has ended in that time.
  bool wait_for_end(duration timeout);
  /// Throws std::runtime_error with the cause, if the node has given up.
  void throw_failure();
  [[nodiscard]] node_addresses addresses();

private:
  std::unique_lock<std::mutex> lock_handle();
  void run(const configuration& config, const node_host& host, const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<node_handle> handle_;
  node_addresses addresses_;
  bool ended_ = false;
  std::string failure_;
  /// Last, so that the node has drained before the rest goes.
  std::jthread thread_;
};

/// Applies to every node of the process.
void set_up_library_log(const node_settings& node);

} // namespace troupe
