#pragma once

#include "api/parse_body.hpp"

namespace troupe {

/// Refuses a field of a request for text that would change the reply but is not implemented.
void refuse_unsupported_fields(const request_fields& body);

/// Does the same for a request for embeddings.
void refuse_unsupported_embedding_fields(const request_fields& body);

/// Does the same for one message of a chat.
void refuse_unsupported_message_fields(const request_fields& message);

} // namespace troupe
