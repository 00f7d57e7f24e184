#pragma once

#include "api/api_call.hpp"

namespace troupe {

api_action list_models(api_call& call);
api_action show_model(api_call& call);

} // namespace troupe
