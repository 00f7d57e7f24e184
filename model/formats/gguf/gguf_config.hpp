#pragma once

#include "model/decoder/decoder_config.hpp"
#include "model/formats/gguf/gguf_architectures.hpp"

namespace troupe {

class gguf_parts;

/// The tensor that divides each rotary frequency, which belongs to the configuration.
inline constexpr const char* rotary_divisors_tensor = "rope_freqs.weight";

/// Reads the keys as the config.json that they came from. Refuses, by name, a key that may change
/// the arithmetic in a way that is not implemented.
decoder_config read_gguf_config(const gguf_metadata& metadata,
                                const gguf_architecture& architecture);

/// Adds what GGUF tells only by its tensors: biases, tied embeddings and the rotary divisors.
void complete_gguf_config(gguf_parts& parts, decoder_config& config);

} // namespace troupe
