#pragma once

#include <sys/resource.h>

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

/// Raises the soft limit on open files, which is usually only 1,024: each connection takes one.
inline void raise_open_file_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

} // namespace troupe::cli
