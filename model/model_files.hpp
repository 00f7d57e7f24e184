#pragma once

#include "model/decoder/decoder_config.hpp"
#include "model/encoder/encoder_config.hpp"
#include "model/formats/checkpoint.hpp"
#include "text/model_card.hpp"

namespace troupe {

class model_source;

/// A model whose files have been checked, and are at hand or fetched when they are read.
struct model_files {
  std::shared_ptr<const model_card> card;
  /// The decoder's configuration; empty if the model is an `encoder`.
  decoder_config config;
  std::shared_ptr<const checkpoint> weights;
  std::optional<encoder_config> encoder;
  /// The weights' names and expected type, which are set if some may have yet to be fetched.
  std::shared_ptr<const checkpoint> outline;
};

/// Fetches and reads the small files, or the first part of a GGUF file, first, so that a model
/// which is not supported is refused before the rest is downloaded. With `random_weights`,
/// config.json is enough.
model_files read_model(model_source& source, bool random_weights);

/// Reads a model for a node that holds only some layers: a shard or a part is fetched when it is
/// first wanted.
model_files read_model_on_demand(const std::shared_ptr<model_source>& source);

} // namespace troupe
