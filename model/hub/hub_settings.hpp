#pragma once

#include "base/units.hpp"

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>

namespace troupe {

class model_source;

/// Where the hub and its cache are, and how patiently to talk to it.
struct hub_settings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  duration stall_timeout = std::chrono::seconds(30);
  /// The longest wait for an answer that a cached model can start without.
  duration optional_timeout = std::chrono::seconds(1);
  /// Doubles with each failure in a row.
  duration first_retry_delay = std::chrono::milliseconds(500);

  /// Reads the variables and the saved token that Hugging Face's own tools read.
  static hub_settings from_environment();
};

/// As open_model in hub.hpp, which takes its settings from the environment.
std::unique_ptr<model_source> open_model(const std::string& name, const hub_settings& settings,
                                         const std::stop_token& stop);

} // namespace troupe
