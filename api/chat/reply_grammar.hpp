#pragma once

#include "api/openai/offered_tools.hpp"
#include "text/markup/markers.hpp"

namespace troupe {

struct model_card;

/// What `response_format` and the tools demand of a reply, for `sampling_options::grammar`. Empty
/// if they demand nothing. Notes in `markup` whether it checks the calls.
std::string read_reply_grammar(const request_fields& body, const offered_tools& offer,
                               reply_markup& markup, const model_card& card);

} // namespace troupe
