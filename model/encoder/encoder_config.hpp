#pragma once

#include "gpu/operations.hpp"

#include <string>

namespace troupe {

class json_settings;
class model_source;

/// A BERT, and what sentence-transformers does around it.
struct encoder_config {
  std::uint32_t vocabulary = 0;
  std::uint32_t width = 0;
  std::uint32_t feed_forward_width = 0;
  std::uint32_t layers = 0;
  std::uint32_t heads = 0;
  std::uint32_t token_types = 0;
  /// The most that the weights allow.
  std::uint32_t positions = 0;
  /// The most that the model is meant to take.
  std::uint32_t context = 0;
  float norm_epsilon = 0;
  gpu::pooling pooling = gpu::pooling::mean;
  bool unit_length = false;
};

struct encoder_files {
  encoder_config config;
  /// With the changes that the model's other files make to its normaliser.
  std::string tokenizer_json;
};

[[nodiscard]] bool is_encoder(const json_settings& config_file);

/// Refuses, by name, a setting, module or pooling mode that is not implemented.
encoder_files read_encoder(model_source& source, const json_settings& config_file,
                           const json_settings& tokenizer_config, std::string tokenizer_json);

} // namespace troupe
