#pragma once

#include "base/units.hpp"

#include <optional>
#include <vector>

namespace troupe {

struct device_choice {
  enum class kind : std::uint8_t { automatic, cpu, every_gpu, one_gpu };
  kind which = kind::automatic;
  int gpu = 0;

  auto operator<=>(const device_choice&) const = default;
};

/// What is left unset follows from the model and the device.
struct engine_settings {
  std::optional<std::uint64_t> kv_memory;
  std::optional<std::uint32_t> max_context;
  std::optional<std::uint32_t> max_batch_size;
  std::optional<std::uint32_t> max_batch_tokens;
};

struct admission_settings {
  /// Admitted requests that have no first token yet.
  std::uint32_t max_queue = 1024;
  /// The longest wait for a first token.
  std::optional<duration> max_latency;
  /// The longest wait without progress.
  duration request_timeout = std::chrono::minutes(10);
};

struct service_settings {
  /// A hub name, name@revision or a folder.
  std::string source;
  std::string alias;
  device_choice device;
  bool random_weights = false;
  engine_settings engine;
  admission_settings admission;

  /// What clients put in `model`.
  [[nodiscard]] const std::string& name() const { return alias.empty() ? source : alias; }
};

struct node_settings {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
  /// Empty for the machine's host name.
  std::string name;
  /// 0 for every CPU that the process may use.
  unsigned threads = 0;
  std::string log_level = "info";
};

struct configuration {
  node_settings node;
  std::vector<service_settings> services;
};

} // namespace troupe
