#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace troupe {

std::array<unsigned char, 32> sha256(std::string_view text);

/// The first 64 bits of the text's SHA-256, which every node computes alike.
std::uint64_t sha256_prefix(std::string_view text);

} // namespace troupe
