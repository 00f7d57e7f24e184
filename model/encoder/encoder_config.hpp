#pragma once

#include "gpu/operations.hpp"

#include <cstdint>

namespace troupe {

class json_fields;
class model_source;
struct card_text;

/// A BERT, and what sentence-transformers does around it.
struct encoder_config {
  std::uint32_t vocabulary = 0;
  std::uint32_t width = 0;
  std::uint32_t feed_forward_width = 0;
  std::uint32_t layers = 0;
  std::uint32_t heads = 0;
  std::uint32_t token_types = 0;
  /// The most positions that the weights allow.
  std::uint32_t positions = 0;
  /// The most tokens that the model is meant to take.
  std::uint32_t context = 0;
  float norm_epsilon = 0;
  gpu::pooling pooling = gpu::pooling::mean;
  /// Whether a prompt's tokens count in the pooling.
  bool include_prompt = true;
  bool unit_length = false;
  /// Whether text is put in lower case before the tokenizer sees it.
  bool lowers_case = false;
};

[[nodiscard]] bool is_encoder(const json_fields& config_file);

/// Reads an encoder's files, and gives the card its `embedding`. Refuses, by name, a setting,
/// module or pooling mode that is not implemented.
encoder_config read_encoder(model_source& source, const json_fields& config_file,
                            const json_fields& tokenizer_config, card_text& card);

} // namespace troupe
