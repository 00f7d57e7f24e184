#pragma once

#include "gpu/cpu/resources.hpp"
#include "gpu/cpu/thread_team.hpp"

#include <atomic>

/// Each kernel is compiled for every Highway target and chosen at run time. Whatever the tile or
/// the thread, an output is the same operations in the same order, so it depends on neither.
namespace troupe::gpu::cpu {

const char* vector_target_name();
std::size_t vector_lanes();

enum class product_result : std::uint8_t { store, accumulate, gate };

struct product {
  const host_buffer* in;
  const packed_matrix* weights;
  const float* bias; ///< May be null.
  product_result result;
  const host_buffer* out;
  /// The weights that will be needed next, to fetch ahead; may be null.
  const packed_matrix* following;
};

void multiply(const product& job, std::size_t rows, share part);

/// Queries that attention takes at once.
inline constexpr std::size_t attention_tile = 6;

constexpr std::size_t attention_scratch_floats(std::size_t context) {
  return attention_tile * (round_up(context, page_tokens) + page_tokens);
}

/// Threads claim tiles from `next_tile`, which starts at 0.
void attend_tiles(const attend& op, const batch& input, std::atomic<std::size_t>& next_tile,
                  float* scratch, share part);

/// `in` may be `out`.
void normalise_row(const float* in, const float* scale, float epsilon, std::size_t size,
                   float* out);

void rotate_and_store_row(const rotate_and_store& op, std::size_t row, page_id page,
                          std::size_t slot);

/// Overwrites `logits`, which is a padded row.
token_id draw_token(std::span<float> logits, const draw& how);

} // namespace troupe::gpu::cpu
