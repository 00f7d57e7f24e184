#pragma once

#include "model/decoder/decoder_config.hpp"
#include "model/formats/checkpoint.hpp"

#include <string_view>

namespace troupe {

/// The format of made-up matrices: one type of tensor, or the mix of types known as Q4_K_M.
struct random_format {
  gpu::tensor_type type = gpu::tensor_type::bf16;
  bool is_q4_k_m = false;

  /// Reads a name in any case, or throws std::runtime_error, which lists the names.
  static random_format named(std::string_view name);
  [[nodiscard]] std::string_view name() const;

  bool operator==(const random_format&) const = default;
};

/// Makes up values for any tensor, the same on every run. A matrix whose rows are not whole blocks
/// gets the type that llama.cpp's quantiser would fall back to.
std::unique_ptr<checkpoint> make_random_checkpoint(random_format format,
                                                   const decoder_config& config);

} // namespace troupe
