#pragma once

#include <cstdint>

namespace troupe {

/// The phase of a generation that an instance is meant for. Any can do both.
enum class instance_role : std::uint8_t { mixed, prefill, decode };

} // namespace troupe
