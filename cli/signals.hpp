#pragma once

#include "base/units.hpp"
#include "net/server/https_identity.hpp"

#include <atomic>
#include <stop_token>

namespace troupe::cli {

/// What the signals of `troupe serve` act on.
struct signal_targets {
  /// A stop is requested by SIGINT, by SIGTERM, and by the SIGHUP of a terminal that has gone.
  std::stop_source stop;
  /// The certificate that SIGHUP reloads, once this is set.
  std::atomic<std::shared_ptr<net::https_identity>> https;
};

/// Starts the thread that takes the process's signals. It must come before any other thread, so
/// that all inherit the mask. A second SIGINT or SIGTERM ends the process at once.
std::shared_ptr<signal_targets> watch_signals(duration drain_timeout);

} // namespace troupe::cli
