#pragma once

#include <optional>
#include <string>

namespace troupe::cli {

/// The flags of `troupe profile`, as typed. They mean what they do for `troupe serve`, whose reader
/// checks them.
struct profile_options {
  /// MODEL (required): a hub name, name@revision or a folder.
  std::string model;
  /// --device DEVICE: auto, cpu, cuda or cuda:N. Of several GPUs, the first is measured.
  std::optional<std::string> device;
  /// --threads N: for the CPU [all that the process may use].
  std::optional<std::string> threads;
  /// --cpu-products f32|fastest
  std::optional<std::string> cpu_products;
  /// --quantize int8|none
  std::optional<std::string> quantize;
  /// --random-weights: needs only config.json.
  bool random_weights = false;
  /// --kv-memory SIZE: the KV pool.
  std::optional<std::string> kv_memory;
  /// --max-context N: the longest prompt plus reply.
  std::optional<std::string> max_context;
  /// --max-batch-size N: sequences in one step.
  std::optional<std::string> max_batch_size;
  /// --max-batch-tokens N: tokens in one step.
  std::optional<std::string> max_batch_tokens;
};

/// Times the model's steps and prints a scenario with this machine as its one pool. Progress goes
/// to stderr. Returns the exit status; throws std::runtime_error for a bad flag or model.
int run_profile(const profile_options& options);

} // namespace troupe::cli
