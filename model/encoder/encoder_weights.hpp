#pragma once

#include "gpu/backend.hpp"
#include "model/encoder/encoder_config.hpp"
#include "model/formats/checkpoint.hpp"

#include <stop_token>

namespace troupe {

struct encoder_weights {
  struct dense {
    std::unique_ptr<gpu::matrix> weights;
    std::unique_ptr<gpu::parameter> bias;
  };
  struct norm {
    std::unique_ptr<gpu::parameter> scale;
    std::unique_ptr<gpu::parameter> bias;
  };
  struct layer {
    dense qkv;
    dense output;
    norm attention_norm;
    dense up;
    dense down;
    norm feed_forward_norm;
  };

  std::unique_ptr<gpu::matrix> words;
  /// The positions' embeddings plus that of the first token type, which all of a lone text has.
  std::unique_ptr<gpu::buffer> positions;
  norm embedding_norm;
  std::vector<layer> layers;
  /// What the weights take on the device.
  std::uint64_t bytes = 0;
};

/// Loads the weights. Throws std::runtime_error, naming a tensor that is absent, misshapen or
/// unused, or if the weights do not fit.
encoder_weights load_encoder_weights(gpu::backend& device, const encoder_config& config,
                                     const checkpoint& source, const std::stop_token& stop = {});

} // namespace troupe
