#include "cli/serve_command.hpp"

#include "actors/node/serve.hpp"
#include "base/log.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

namespace troupe::cli {
namespace {

/// Each client takes a descriptor, and the usual soft limit is only 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Must come before any other thread starts, so that all inherit the mask.
std::stop_token stop_on_signal(duration drain_timeout) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source stop;
  std::thread([signals, stop, drain_timeout] {
    int received = 0;
    sigwait(&signals, &received);
    spdlog::info("stopping");
    stop.request_stop();
    // A device that hangs would keep the process for ever.
    const timespec patience{std::chrono::ceil<std::chrono::seconds>(drain_timeout).count() + 30, 0};
    do
      received = sigtimedwait(&signals, nullptr, &patience);
    while (received < 0 && errno == EINTR);
    if (received < 0)
      spdlog::error("a device has not stopped; ending without it");
    std::_Exit(received < 0 ? 1 : 128 + received);
  }).detach();
  return stop.get_token();
}

} // namespace

int run_serve(const serve_arguments& arguments) {
  const configuration config = read_configuration(arguments);
  spdlog::set_default_logger(spdlog::stderr_color_mt("troupe"));
  spdlog::set_formatter(make_log_formatter(config.node.json_logs));
  spdlog::set_level(spdlog::level::from_str(config.node.log_level));
  raise_descriptor_limit();
  // Left to itself, malloc raises this after one large request and then keeps all such memory.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  // And with less, each chunk of a KV transfer would be returned to the system and faulted in
  // again.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    serve(config, stop_on_signal(config.node.drain_timeout));
  } catch (const std::exception& error) {
    if (!config.node.json_logs || !spdlog::should_log(spdlog::level::err))
      throw;
    spdlog::error("{}", error.what());
    return 1;
  }
  return 0;
}

} // namespace troupe::cli
