#pragma once

#include "messages/engine.hpp"
#include "model/encoder/encoder_weights.hpp"

namespace troupe {

/// A batcher. An item is its token ids as raw int32, and its result the vector as raw f32, which
/// does not depend on the other items. An item longer than `limits.rows` runs alone.
std::unique_ptr<engine> make_encoder_engine(std::shared_ptr<gpu::backend> device,
                                            const encoder_config& config, encoder_weights weights,
                                            const gpu::batch_limits& limits);

} // namespace troupe
