#pragma once

#include "gpu/tensors.hpp"

#include <optional>
#include <string>

namespace troupe {

/// The type that GGML's number stands for, if it is supported.
std::optional<gpu::tensor_type> find_ggml_type(std::uint32_t number);

/// GGML's name for a type, as in "IQ2_XXS", or "the unknown type 77".
std::string ggml_type_name(std::uint32_t number);

/// The names of the supported types, joined by commas.
std::string list_ggml_types();

} // namespace troupe
