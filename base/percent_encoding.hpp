#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Turns each %XX into its byte. A malformed escape stays as it is, where Boost.URL would refuse
/// the whole text.
std::string percent_decoded(std::string_view text);

} // namespace troupe
