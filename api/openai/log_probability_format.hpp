#pragma once

#include "messages/tokens.hpp"

#include <boost/json/object.hpp>

#include <optional>
#include <span>

namespace troupe {

class tokenizer;

boost::json::object chat_log_probabilities(std::span<const scored_token> scored,
                                           const tokenizer& tokens);

/// Counts as `text_offset` does: each character where it begins.
std::ptrdiff_t count_characters(std::string_view utf8);

/// `unscored` is an echoed prompt's first token, and `prompt` the rest. `offset` counts the
/// choice's characters, and is moved past these tokens; it is negative within what the text does
/// not show.
boost::json::object completion_log_probabilities(std::optional<token_id> unscored,
                                                 std::span<const scored_token> prompt,
                                                 std::span<const scored_token> reply,
                                                 const tokenizer& tokens, std::ptrdiff_t& offset);

} // namespace troupe
