#pragma once

#include <cstdlib>
#include <string>

namespace troupe::cli {

/// The key that a command presents to a server; empty if the environment has none.
inline std::string api_key_from_environment() {
  for (const char* variable : {"TROUPE_API_KEY", "OPENAI_API_KEY"})
    if (const char* key = std::getenv(variable); key != nullptr && *key != '\0')
      return key;
  return "";
}

} // namespace troupe::cli
