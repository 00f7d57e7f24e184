#pragma once

#include <optional>
#include <string>

namespace troupe {

/// The first key that some object of a JSON text has twice. Once parsed, only the last would show.
/// The text must be one that `read_json_file` accepts.
std::optional<std::string> find_repeated_key(std::string_view text);

} // namespace troupe
