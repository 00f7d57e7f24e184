#pragma once

#include "cli/bench/load.hpp"
#include "messages/deployment.hpp"

#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace troupe::cli {

/// A step that a node ran for its clients, and that was then run again with nothing else to do.
struct repeated_step {
  std::size_t draws = 0;
  bool reads_prompt = false;
  /// When it began and ended in the node, and how long it took the second time.
  instant start;
  instant end;
  duration alone{};
};

struct served_load {
  std::vector<request_record> requests;
  std::vector<repeated_step> steps;
};

/// A real node inside this process, which serves one engine on a loopback port behind a random key.
class trial_node {
public:
  /// Returns once the node is ready. The engine must outlive it. Throws std::runtime_error if the
  /// node cannot start.
  trial_node(engine& loaded, const service_plan& service, const std::string& device);
  trial_node(const trial_node&) = delete;
  trial_node& operator=(const trial_node&) = delete;

  /// Sends the load over HTTP, and then repeats its steps directly on the engine. Throws
  /// std::runtime_error if a request fails.
  served_load run(const workload& load);

private:
  class recorder;

  struct recorded_step {
    step work;
    instant start;
    instant end;
  };

  /// Waits for the node to answer, or throws the reason why it ended.
  void await_ready(std::future<std::string> url);

  engine& engine_;
  bench_target target_;
  /// Guards the engine and the steps, which the device's thread and the caller take turns to use.
  std::mutex mutex_;
  std::vector<recorded_step> steps_;
  std::future<void> ended_;
  /// It comes last, so that the node stops before anything that it uses is gone.
  std::jthread thread_;
};

} // namespace troupe::cli
