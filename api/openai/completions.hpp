#pragma once

#include "api/api_call.hpp"
#include "base/json_fields.hpp"

/// The handlers of OpenAI's routes for text.
namespace troupe {

api_action chat_completions(api_call& call, const json_fields& body, const served_model& model);
api_action completions(api_call& call, const json_fields& body, const served_model& model);

/// Gives the tokens that a request to either route would have as its prompt.
api_action tokenize(api_call& call, const json_fields& body, const served_model& model);

} // namespace troupe
