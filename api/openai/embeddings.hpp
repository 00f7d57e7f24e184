#pragma once

#include "api/api_call.hpp"
#include "base/json_fields.hpp"

namespace troupe {

/// Handles POST /v1/embeddings.
api_action embeddings(api_call& call, const json_fields& body, const served_model& model);

} // namespace troupe
