#pragma once

#include "model/decoder/decoder.hpp"
#include "model/engine.hpp"

namespace troupe {

/// Gives `model`, which was made on `device`, its KV pool and runs it as an engine.
std::unique_ptr<engine> make_decoder_engine(std::shared_ptr<gpu::backend> device, decoder model,
                                            std::uint32_t pages, std::uint32_t context);

} // namespace troupe
