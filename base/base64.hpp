#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

std::string to_base64(std::string_view bytes);

/// Decodes standard base64, or returns nothing. Line breaks and missing padding are allowed, as
/// tools differ in both.
std::optional<std::string> from_base64(std::string text);

} // namespace troupe
