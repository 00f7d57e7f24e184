#pragma once

#include <string>

namespace troupe::cli {

/// The flags of `troupe status`.
struct status_options {
  /// --url: any node, with or without /v1.
  std::string url = "http://127.0.0.1:8080";
  /// --json: prints the node's /status on one line.
  bool json = false;
  /// --watch: prints again every second until it is interrupted, and outlasts the node's absence.
  bool watch = false;
};

/// Returns the exit status: 1 if a model cannot be served, and 3 if the node gave no status.
int run_status(const status_options& options);

} // namespace troupe::cli
