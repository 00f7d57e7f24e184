#pragma once

#include "config/configuration.hpp"
#include "model/engine.hpp"

#include <filesystem>

namespace troupe {

struct model_files;

/// How long a step takes, by the number of tokens in it.
struct step_time_table {
  /// At least two, rising. The next two lists have a time for each.
  std::vector<double> tokens;
  std::vector<double> prefill_ms;
  std::vector<double> decode_ms;
  /// Scales the prefill time of a step that holds both kinds of work.
  double mixed_factor = 1;

  /// Straight lines join the points, and go on beyond either end. The result is above zero.
  [[nodiscard]] duration of(std::uint64_t prompt_tokens, std::uint64_t decodes) const;
};

/// One kind of device, as a file describes it. What is left unset follows from the model.
struct simulated_pool {
  step_time_table step_time;
  std::optional<std::uint32_t> max_batch_size;
  std::optional<std::uint32_t> max_batch_tokens;
  std::uint32_t page_tokens = 16;
  /// Holds the weights and the KV pool; above `weight_bytes`.
  std::optional<std::uint64_t> memory_bytes;
  std::uint64_t weight_bytes = 0;
  std::optional<std::uint64_t> kv_bytes_per_token;
};

/// The file is one pool, or a whole scenario, whose first pool and `model` are used. Throws
/// std::runtime_error, which names the key.
simulated_pool read_simulated_pool(const std::filesystem::path& file);

/// An engine that computes nothing: it returns at once, with the time that the step should take.
/// Its tokens depend on the seed, choice, position and last token alone, so a replay gives the same
/// text. `settings` win over the pool. Throws std::runtime_error if they cannot be met.
std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_files& model,
                                              const engine_settings& settings);

} // namespace troupe
