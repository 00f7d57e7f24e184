#include "base/base64.hpp"

#include <openssl/evp.h>

#include <algorithm>

namespace troupe {

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string text) {
  std::erase_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  text.erase(text.find_last_not_of('=') + 1);
  // OpenSSL takes '=' anywhere, and skips what it does not know at either end.
  const auto is_digit = [](unsigned char letter) {
    return (letter < 128 && std::isalnum(letter) != 0) || letter == '+' || letter == '/';
  };
  if (text.size() % 4 == 1 || !std::ranges::all_of(text, is_digit))
    return std::nullopt;
  const std::size_t size = text.size() * 3 / 4;
  text.resize((text.size() + 3) / 4 * 4, '=');
  std::string bytes(text.size() / 4 * 3, '\0');
  EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                  reinterpret_cast<const unsigned char*>(text.data()),
                  static_cast<int>(text.size()));
  bytes.resize(size);
  return bytes;
}

} // namespace troupe
