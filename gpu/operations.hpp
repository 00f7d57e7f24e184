#pragma once

#include "base/token.hpp"
#include "gpu/tensors.hpp"

#include <span>
#include <variant>

namespace troupe::gpu {

/// Consecutive tokens of one sequence, which are consecutive rows of a batch.
struct sequence_slice {
  std::uint32_t first_row = 0;
  std::uint32_t rows = 0;
  /// The position of the first row. Every earlier position is already in the cache.
  std::uint32_t position = 0;
  /// Position p lives in `pages[p / page_tokens]`. Slots past the last row hold anything.
  std::span<const page_id> pages;
};

/// What changes from one run of a program to the next. Operations work on the first `rows` rows of
/// their buffers, and no row's result depends on another sequence. Later rows of a buffer that the
/// program writes hold anything afterwards.
struct batch {
  std::uint32_t rows = 0;
  /// One index for each row, if the program has an `embed` or a `gather_rows`.
  std::span<const std::int32_t> indices;
  /// The sequences of all rows in order, if the program has positions, attention or a `pool`.
  std::span<const sequence_slice> sequences;
};

/// out[row] = table[indices[row]]
struct embed {
  const matrix* table;
  buffer* out;
};

/// out[row] = in[indices[row]]
struct gather_rows {
  const buffer* in;
  buffer* out;
};

/// out = in / sqrt(mean(in²) + epsilon) * scale
struct rms_norm {
  const buffer* in;
  const parameter* scale;
  float epsilon;
  buffer* out;
};

/// out = in · weightsᵀ + bias, or out += the same.
struct linear {
  const buffer* in;
  const matrix* weights;
  const parameter* bias; ///< May be null.
  bool accumulate;
  buffer* out;
};

/// out = silu(in · gateᵀ) * (in · upᵀ), with weights from `backend::load_gated_matrix`.
struct gated_linear {
  const buffer* in;
  const matrix* weights;
  buffer* out;
};

/// out[row] = the cosines, then the sines, of f32(position * frequency) for each frequency.
struct rotary_angles {
  const parameter* frequencies;
  buffer* out;
};

/// A row of `qkv` holds the query heads, then the key heads, then the value heads. This gives each
/// query and key head its RMS norm, if any, and turns its pairs (i, i + head_size / 2) by angle i.
/// Queries stay in place; keys and values go to the cache.
struct rotate_and_store {
  buffer* qkv;
  const buffer* angles;
  const parameter* query_scale; ///< Null, along with `key_scale`, for no norm.
  const parameter* key_scale;
  float epsilon;
  std::uint32_t query_heads;
  kv_cache* cache;
  std::uint32_t layer; ///< Counted from the cache's first.
};

/// Causal attention of the queries in `qkv` over the cache, scaled by 1 / sqrt(head_size).
/// Consecutive query heads share a key head.
struct attend {
  const buffer* qkv;
  std::uint32_t query_heads;
  const kv_cache* cache;
  std::uint32_t layer;
  /// A token sees this many positions, its own included; 0 for all.
  std::uint32_t window;
  buffer* out;
};

// An encoder's operations. Its sequences are whole: they start at position 0, and have no pages.

/// out[row] += table[the row's position]
struct add_positions {
  const buffer* table;
  buffer* out;
};

/// values = (values - mean) / sqrt(variance + epsilon) * scale + bias
struct layer_norm {
  buffer* values;
  const parameter* scale;
  const parameter* bias;
  float epsilon;
};

/// values *= (1 + erf(values / sqrt 2)) / 2
struct gelu {
  buffer* values;
};

/// Attention of each row over every row of its sequence, scaled by 1 / sqrt(head size). A row of
/// `qkv` holds the queries, the keys and the values, each as wide as `out`.
struct attend_within {
  const buffer* qkv;
  std::uint32_t heads;
  buffer* out;
};

enum class pooling : std::uint8_t { mean, first };

/// out[i] = the mean, or the first, of the rows of sequence i.
struct pool {
  const buffer* in;
  pooling how;
  buffer* out;
};

using operation =
    std::variant<embed, gather_rows, rms_norm, linear, gated_linear, rotary_angles,
                 rotate_and_store, attend, add_positions, layer_norm, gelu, attend_within, pool>;

/// logit = (logit > 0 ? logit / penalty : logit * penalty) + offset
struct logit_adjustment {
  token_id token = 0;
  float penalty = 1;
  float offset = 0;
};

/// The choice of one token from one row of logits.
///
/// After the adjustments, a temperature of 0 takes the highest logit, the lowest id on a tie.
/// Otherwise a token weighs exp((logit - highest) / temperature), and three filters apply in turn,
/// each of which keeps or drops equal weights together: `top_k` keeps the k heaviest, `top_p` the
/// fewest heaviest that hold that share of what is left, and `min_p` weights of at least that much.
/// The token is the first, by id, at which the running sum of kept weights passes `uniform` times
/// their total.
struct draw {
  std::uint32_t row = 0;
  float temperature = 0;
  std::uint32_t top_k = 0; ///< 0 for all.
  float top_p = 1;
  float min_p = 0;
  float uniform = 0; ///< In [0, 1).
  /// The changes to logits, at most one for each token.
  std::span<const logit_adjustment> adjustments;
  /// A mask, or empty to allow all. Token t may be drawn only if bit t % 32 of word t / 32 is set,
  /// as at least one bit is; the others count as absent, before any filter.
  std::span<const std::uint32_t> allowed;
};

/// What a draw gives if its highest logit is not finite, as when a model's arithmetic overflows.
inline constexpr std::int32_t no_token = -1;

} // namespace troupe::gpu
