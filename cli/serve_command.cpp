#include "cli/serve_command.hpp"

#include "base/log.hpp"
#include "cli/environment.hpp"
#include "net/server/https_identity.hpp"
#include "runtime/serve.hpp"

#include <spdlog/sinks/stdout_color_sinks.h>

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

/// What the signals of `troupe serve` act on.
struct signal_targets {
  /// A stop is requested by SIGINT, by SIGTERM, and by the SIGHUP of a terminal that has gone.
  std::stop_source stop;
  /// The certificate that SIGHUP reloads, once this is set.
  std::atomic<std::shared_ptr<net::https_identity>> https;
};

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals)
    sigaddset(&set, signal);
  return set;
}

/// Returns the signal, or 0 if none came in time.
int await_signal(std::initializer_list<int> signals, std::chrono::seconds timeout) {
  const sigset_t set = set_of(signals);
  const timespec limit{timeout.count(), 0};
  int received = 0;
  do
    received = sigtimedwait(&set, nullptr, &limit);
  while (received < 0 && errno == EINTR);
  return std::max(received, 0);
}

/// Whether the terminal is still there. Other errors do not count: descriptors may have run out.
bool has_terminal() {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal < 0)
    return errno != ENXIO && errno != EIO && errno != ENOENT;
  close(terminal);
  return true;
}

bool is_under_nohup() {
  struct sigaction inherited{};
  sigaction(SIGHUP, nullptr, &inherited);
  return inherited.sa_handler == SIG_IGN;
}

void reload(const std::shared_ptr<net::https_identity>& https) {
  if (!https) {
    spdlog::info("SIGHUP: there is no certificate to read again");
    return;
  }
  try {
    https->reload();
    spdlog::info("SIGHUP: read the certificate and its key again");
  } catch (const std::runtime_error& error) {
    spdlog::error("SIGHUP: {}; the old certificate stays in use", error.what());
  }
}

/// Returns at a signal to stop. A terminal and its SIGHUP go in either order, a moment apart.
void await_stop(const signal_targets& targets, bool ends_with_terminal) {
  for (bool was_hung_up = false, was_gone = false;;) {
    const int received = await_signal({SIGINT, SIGTERM, SIGHUP}, ends_with_terminal ? 1s : 24h);
    const bool is_hung_up = received == SIGHUP;
    const bool is_gone = ends_with_terminal && !has_terminal();
    if (received == SIGINT || received == SIGTERM || (is_gone && (is_hung_up || was_hung_up)))
      return;
    if (is_hung_up)
      reload(targets.https);
    if (is_gone && was_gone) { // A later SIGHUP can only be someone's wish for a reload.
      ends_with_terminal = false;
      spdlog::info("going on without a terminal");
    }
    was_hung_up = is_hung_up;
    was_gone = is_gone;
  }
}

/// Starts the thread that takes the process's signals. It must come before any other thread, so
/// that all inherit the mask. A second SIGINT or SIGTERM ends the process at once.
std::shared_ptr<signal_targets> watch_signals(duration drain_timeout) {
  const sigset_t signals = set_of({SIGINT, SIGTERM, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  auto targets = std::make_shared<signal_targets>();
  std::thread([targets, drain_timeout, ends_with_terminal = has_terminal() && !is_under_nohup()] {
    await_stop(*targets, ends_with_terminal);
    spdlog::info("stopping");
    targets->stop.request_stop();
    // A device that hangs would keep the process for ever.
    const int received = await_signal({SIGINT, SIGTERM},
                                      std::chrono::ceil<std::chrono::seconds>(drain_timeout) + 30s);
    if (received == 0)
      spdlog::error("a device has not stopped; ending without it");
    std::_Exit(received == 0 ? 1 : 128 + received);
  }).detach();
  return targets;
}

} // namespace

int run_serve(const serve_arguments& arguments) {
  const configuration config = read_configuration(arguments);
  spdlog::set_default_logger(spdlog::stderr_color_mt("troupe"));
  spdlog::set_formatter(make_log_formatter(config.node.json_logs));
  spdlog::set_level(spdlog::level::from_str(config.node.log_level));
  raise_open_file_limit();
  // Left to itself, malloc raises this after one large request and then keeps all such memory.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  // And with less, each chunk of a KV transfer would be returned to the system and faulted in
  // again.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const std::shared_ptr<signal_targets> targets = watch_signals(config.node.drain_timeout);
    serve(config, targets->stop.get_token(),
          {.on_https = [&](auto identity) { targets->https = std::move(identity); }});
  } catch (const std::exception& error) {
    if (!config.node.json_logs || !spdlog::should_log(spdlog::level::err))
      throw;
    spdlog::error("{}", error.what());
    return 1;
  }
  return 0;
}

} // namespace troupe::cli
