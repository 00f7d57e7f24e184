#pragma once

#include "base/units.hpp"

#include <filesystem>
#include <string>

namespace troupe {

/// Where the hub and its cache are, and how patiently to talk to it.
struct hub_settings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  /// Whether the user has asked that no token be sent.
  bool withholds_token = false;
  /// The variable that forbids contacting the hub; empty if none does.
  std::string offline_by;
  bool makes_links = true;
  bool shows_progress = true;
  /// The longest silence during a download.
  duration stall_timeout = std::chrono::seconds(30);
  /// The longest wait for the hub to describe a file.
  duration answer_timeout = std::chrono::seconds(10);
  /// The wait before a retry, which doubles with each failure in a row.
  duration first_retry_delay = std::chrono::milliseconds(500);

  /// Reads the variables and the saved token that Hugging Face's own tools read.
  static hub_settings from_environment();
};

} // namespace troupe
