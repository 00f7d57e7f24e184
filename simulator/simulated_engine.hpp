#pragma once

#include "config/configuration.hpp"
#include "messages/engine.hpp"

#include <cmath>
#include <filesystem>

namespace troupe {

struct model_card;
struct model_files;

/// What a step's time depends on.
struct step_shape {
  std::uint64_t prompt_tokens = 0;
  std::uint64_t decodes = 0;
  /// The earlier positions that each token attends to, summed over the tokens of each kind. Those
  /// outside a window count by the share of a token's KV that is in the full layers.
  double prompt_positions = 0;
  double decode_positions = 0;
  /// The prompt tokens that need logits: the last of a prompt, and any that are scored.
  std::uint64_t prompt_logits = 0;

  [[nodiscard]] std::uint64_t logits() const { return decodes + prompt_logits; }

  void add(const step_entry& entry, const page_groups& groups = {});
};

/// How long a step takes, by the tokens in it and what they attend to.
struct step_time_table {
  /// Two or more rising numbers of tokens. `prefill_ms` and `decode_ms` have a time for each.
  std::vector<double> tokens;
  std::vector<double> prefill_ms;
  std::vector<double> decode_ms;
  /// Scales the prefill time of a step that holds both kinds of work.
  double mixed_factor = 1;
  /// In a step with both kinds of work, what a decode costs beyond a prompt token.
  double mixed_decode_ms = 0;
  /// The cost of each earlier position that a prompt token, or a decode, attends to.
  double prefill_position_ms = 0;
  double decode_position_ms = 0;
  /// For each of `tokens`, the time to make so many rows of logits and draw from them. A time in
  /// `prefill_ms` includes one row, and one in `decode_ms` a row for each token. If this is empty,
  /// logits are not told apart from the layers.
  std::vector<double> logits_ms;

  /// A step's time, above zero. Straight lines join the points, and go on beyond either end.
  [[nodiscard]] double nanoseconds(const step_shape& shape) const;
  /// The part of that time which goes to logits.
  [[nodiscard]] double logits_nanoseconds(const step_shape& shape) const;

  bool operator==(const step_time_table&) const = default;
};

/// The time that a node spends beyond its device's arithmetic.
struct node_overhead {
  /// What delays a request once: reading it, waking an idle node, and writing to the client.
  double request_ms = 0;
  /// What each step takes longer, and each token that it draws: planning the step, and sending the
  /// results on with the cores that the device also uses.
  double step_ms = 0;
  double token_ms = 0;

  bool operator==(const node_overhead&) const = default;
};

/// One kind of device, as a file describes it. What is left unset follows from the model. Times and
/// sizes are for the whole model, and each layer takes an equal share unless the lists say
/// otherwise.
struct simulated_pool {
  step_time_table step_time;
  std::optional<std::uint32_t> max_batch_size;
  std::optional<std::uint32_t> max_batch_tokens;
  std::uint32_t page_tokens = 16;
  /// The device's memory, which holds the weights and the KV pool.
  std::optional<std::uint64_t> memory_bytes;
  std::uint64_t weight_bytes = 0;
  /// A token's bytes in the layers that see every position, and in those that see only `window`.
  std::optional<std::uint64_t> kv_bytes_per_token;
  std::uint64_t window_bytes_per_token = 0;
  std::uint32_t window = 0;
  /// The bytes of one sequence's recurrent state.
  std::uint64_t state_bytes = 0;
  /// The weights of each layer, with the model's ends. It may be empty, as may the `table`.
  std::vector<double> layer_bytes;
  layer_table table;
  /// How fast its keys and values move to another instance; unset for no time at all.
  std::optional<double> transfer_bytes_per_s;
  /// The part of the last layer's work that makes logits.
  double logits_work = 0;
  node_overhead overhead;
};

/// Reads a file that is one pool, or a whole scenario, whose first pool and `model` are used.
/// Throws std::runtime_error, which names the key.
simulated_pool read_simulated_pool(const std::filesystem::path& file);

/// An engine that computes nothing: it returns at once, with the time that the step should take.
/// Its tokens depend on the seed, choice, position and last token alone, so a replay gives the same
/// text. `settings` win over the pool. Throws std::runtime_error if they cannot be met. It leaves
/// out the pool's `overhead`, since the real node around it has its own.
std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_files& model,
                                              const engine_settings& settings);

/// Simulates a model that exists only in a scenario: its pages are only counted, one sequence may
/// take them all, and a token's activations are one float.
std::unique_ptr<engine> make_simulated_engine(const simulated_pool& pool, const model_card& card,
                                              std::optional<layer_range> layers = {});

} // namespace troupe
