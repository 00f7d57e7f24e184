#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// A site's HOST[:PORT], as in a Host header.
struct web_authority {
  /// The host, in lower case. An IPv6 address keeps its brackets.
  std::string host;
  /// The port, or empty if none is given.
  std::string port;

  static std::optional<web_authority> parse(std::string_view text);
  bool operator==(const web_authority&) const = default;
};

/// SCHEME://HOST[:PORT], by which a browser names the site that a page came from.
struct web_origin {
  std::string scheme;
  /// The host and port, without a port that the scheme implies.
  web_authority authority;

  /// Reads an origin. It also takes capitals and a last slash, as people write an origin.
  static std::optional<web_origin> parse(std::string_view text);
  /// Writes the origin as a browser does.
  [[nodiscard]] std::string text() const;
};

} // namespace troupe
