#pragma once

#include "config/configuration.hpp"

#include <span>

namespace troupe {

/// One setting, as both a flag and a key of the configuration file.
struct option {
  /// The key in the file. The flag is the same with dashes: max_queue is --max-queue.
  std::string_view key;
  /// What the help calls its value; empty for a switch, and in brackets if it may be left out.
  std::string_view value_name;
  std::string_view help;
  /// Exactly one of the two setters is given. It throws std::invalid_argument for a bad value.
  void (*set_on_node)(node_settings&, std::string_view) = nullptr;
  void (*set_on_service)(service_settings&, std::string_view) = nullptr;
  /// Empties the setting if it is a list, to which the setter adds each value; otherwise null.
  void (*clear_list)(node_settings&) = nullptr;

  [[nodiscard]] std::string flag() const;
  /// Whether the word after the flag is its value. Other flags take one only after "=".
  [[nodiscard]] bool takes_next_word() const {
    return !value_name.empty() && !value_name.starts_with('[');
  }
};

std::span<const option> all_options();

/// Reads a name as the flags spell it, or throws std::invalid_argument, which lists the names.
scheduler_kind parse_scheduler(std::string_view name);
balancer_kind parse_balancer(std::string_view name);
instance_role parse_role(std::string_view name);

/// Returns " Did you mean X?" for the candidate nearest to `typed`, or nothing if none is near.
std::string suggest(std::string_view typed, std::span<const std::string> candidates);

/// The command line of `troupe serve`.
struct serve_arguments {
  /// The file of --config; empty for none.
  std::string config_file;
  std::vector<std::string> models;
  /// The values of each flag that was given, by its key.
  std::map<std::string, std::vector<std::string>, std::less<>> flags;
};

/// Reads the flags, which win over a service's entry in the file, as that does over its top level.
/// Throws std::runtime_error, naming the flag or the key at fault.
configuration read_configuration(const serve_arguments& arguments);

} // namespace troupe
