#pragma once

#include "api/chat/chat_request.hpp"
#include "base/json_fields.hpp"
#include "text/model_card.hpp"

namespace troupe {

enum class endpoint : bool { completions, chat };

/// Reads the fields that chats and completions share. `seed` is for a request that names none.
/// `body` must outlive the result.
reply_options read_reply_options(const json_fields& body, endpoint route, const model_card& card,
                                 std::uint64_t seed);

/// Reads an id of the model's vocabulary, which was found in the field `key`.
token_id read_token_id(const boost::json::value& id, const json_fields& body, std::string_view key,
                       const model_card& card);

} // namespace troupe
