#pragma once

#include <cstdint>

namespace troupe {

using token_id = std::int32_t;

} // namespace troupe
