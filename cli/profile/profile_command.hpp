#pragma once

#include <map>
#include <optional>
#include <string>

namespace troupe::cli {

/// The arguments of `troupe profile`. They mean what they do for `troupe serve`, whose reader
/// checks them. Of several GPUs, the first is measured.
struct profile_options {
  std::string model;
  /// The value of each flag as it was typed, by its key; unset if it was not given.
  std::map<std::string, std::optional<std::string>> flags;
};

/// Times the model's steps and prints a scenario with this machine as its one pool. Progress goes
/// to stderr. Returns the exit status; throws std::runtime_error for a bad flag or model.
int run_profile(const profile_options& options);

} // namespace troupe::cli
