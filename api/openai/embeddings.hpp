#pragma once

#include "api/parse_body.hpp"
#include "messages/replies.hpp"
#include "text/model_card.hpp"

namespace troupe {

/// Checks and tokenises a request to /v1/embeddings, for an encoder that takes `context` tokens.
/// With `truncates`, longer inputs are cut. The sink answers `client`. Throws `invalid_input` or
/// `api_error`.
submit_batch read_embedding_request(request_id id, const request_fields& body,
                                    const model_card& card, std::uint32_t context, bool truncates,
                                    std::shared_ptr<net::http_exchange> client);

} // namespace troupe
