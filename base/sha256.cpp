#include "base/sha256.hpp"

#include <openssl/sha.h>

#include <numeric>
#include <stdexcept>

namespace troupe {

std::array<unsigned char, 32> sha256(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()))
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  return digest;
}

std::uint64_t sha256_prefix(std::string_view text) {
  const auto digest = sha256(text);
  return std::accumulate(digest.begin(), digest.begin() + 8, std::uint64_t{0},
                         [](std::uint64_t high, unsigned char byte) { return high << 8 | byte; });
}

} // namespace troupe
