#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace troupe::fuzz {

using byte_mutator = std::function<std::string(std::string_view)>;

/// Changes one value in the JSON part of an input, or else some of its bytes.
std::string mutate(std::string_view input, unsigned seed, const byte_mutator& mutate_bytes);

/// Puts a piece of `donor` into `input`.
std::string graft(std::string_view input, std::string_view donor, unsigned seed);

} // namespace troupe::fuzz
