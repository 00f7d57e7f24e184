#pragma once

#include "messages/tokens.hpp"

#include <boost/json/object.hpp>

#include <optional>
#include <span>

namespace troupe {

class tokenizer;

boost::json::object chat_log_probabilities(std::span<const scored_token> scored,
                                           const tokenizer& tokens);

/// `unscored` is an echoed prompt's first token, which comes before the others. `offset` counts the
/// choice's characters, and is moved past these tokens.
boost::json::object completion_log_probabilities(std::optional<token_id> unscored,
                                                 std::span<const scored_token> scored,
                                                 const tokenizer& tokens, std::size_t& offset);

} // namespace troupe
