#pragma once

#include "base/json_fields.hpp"

#include <cstdint>
#include <string_view>
#include <vector>

namespace troupe {

/// Hashes of a relayed prompt's prefixes, as `prefix_hashes` gives for tokens. The engine's tokens
/// are unknown, so a block is as much text as they are guessed to hold. A route that keeps no
/// prompt in a cache has none.
std::vector<std::uint64_t> text_prefixes(std::string_view path, const json_fields& body);

} // namespace troupe
