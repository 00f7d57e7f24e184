#pragma once

#include "messages/engine.hpp"
#include "model/decoder/decoder.hpp"

namespace troupe {

struct model_card;

/// Gives `model`, which was made on `device`, its KV pool and runs it as an engine.
std::unique_ptr<engine> make_decoder_engine(std::shared_ptr<gpu::backend> device, decoder model,
                                            const model_card& card, std::uint32_t pages,
                                            std::uint32_t context);

struct decoder_memory {
  std::uint64_t weight_bytes = 0;
  std::uint64_t page_bytes = 0;
};

/// What an engine from `make_decoder_engine` takes on its device.
decoder_memory memory_of(const engine& made);

} // namespace troupe
