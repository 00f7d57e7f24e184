#pragma once

#include <optional>
#include <string>

namespace troupe::hub {

/// A model on the hub, as owner/model@revision:TAG.
struct hub_name {
  std::string repository;
  std::string revision = "main";
  /// What chooses a GGUF file; empty if none is given.
  std::string tag;

  /// Empty if the text is no hub name. The tag may come before the revision, and either may be left
  /// out. Throws std::runtime_error if one of them is malformed.
  static std::optional<hub_name> parse(const std::string& text);

  [[nodiscard]] std::string without_tag() const;
};

} // namespace troupe::hub
