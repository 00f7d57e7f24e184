#pragma once

#include "api/openai/reply_options.hpp"
#include "net/server/http_exchange.hpp"

namespace troupe {

/// Writes a reply to its client as OpenAI would, streamed or whole. `serial` makes its id.
std::shared_ptr<reply_sink> make_completion_reply(std::shared_ptr<net::http_exchange> client,
                                                  reply_format format,
                                                  std::shared_ptr<const model_card> card,
                                                  std::uint64_t serial);

} // namespace troupe
