#pragma once

#include <string>

namespace troupe::cli {

/// The flags of `troupe status`, which main.cpp describes.
struct status_options {
  std::string url = "http://127.0.0.1:8080";
  bool json = false;
  bool watch = false;
};

/// Prints a node's status. Returns 1 if a model cannot be served, and 3 if the node gave none.
int run_status(const status_options& options);

} // namespace troupe::cli
