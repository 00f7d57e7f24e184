#pragma once

#include <string>
#include <string_view>

namespace troupe {

inline constexpr std::string_view one_model_path = "/v1/models/";

/// Drops the doubled and trailing slashes that come of joining a base URL to a route. A model's
/// name stays as it is, since it may be that of a folder.
inline std::string tidy_path(std::string_view path) {
  if (path.find("//") == std::string_view::npos && !path.ends_with('/'))
    return std::string(path);
  std::string tidy;
  for (; !path.empty(); path.remove_prefix(1)) {
    if (tidy == one_model_path && path.find_first_not_of('/') != std::string_view::npos)
      return tidy.append(path);
    if (path.front() != '/' || !tidy.ends_with('/'))
      tidy += path.front();
  }
  if (tidy.size() > 1 && tidy.ends_with('/'))
    tidy.pop_back();
  return tidy;
}

/// Whether `path` can name only one route of an upstream engine: it has no dots and no escapes.
inline bool is_plain_path(std::string_view path) {
  return path.starts_with('/') &&
         path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-/") ==
             std::string_view::npos;
}

} // namespace troupe
