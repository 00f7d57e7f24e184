#include "model/hub/hub_name.hpp"

#include "config/gguf_names.hpp"

#include <algorithm>
#include <stdexcept>

namespace troupe::hub {
namespace {

/// The hub's rule: "name" or "owner/name", in letters, digits and single marks between them.
bool is_repository(const std::string& name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto is_part = [&](std::string_view part) {
    return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
           std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
           part.find("--") == part.npos && part.find("..") == part.npos;
  };
  const std::size_t slash = name.find('/');
  return is_part(name.substr(0, slash)) && (slash == name.npos || is_part(name.substr(slash + 1)));
}

} // namespace

std::optional<hub_name> hub_name::parse(const std::string& text) {
  std::string rest = text;
  hub_name name;
  const std::size_t colon = rest.find(':');
  if (colon != rest.npos) {
    // A file's name may hold an @, but no revision holds a colon.
    const bool ends_with_tag = rest.find('@') < colon || is_gguf_name(rest);
    const std::size_t end = ends_with_tag ? rest.npos : rest.rfind('@');
    name.tag = rest.substr(0, end).substr(colon + 1);
    rest.erase(colon, name.tag.size() + 1);
  }
  const std::size_t at = rest.find('@');
  name.repository = rest.substr(0, at);
  if (at != rest.npos)
    name.revision = rest.substr(at + 1);

  const bool has_owner = name.repository.find('/') != std::string::npos;
  const bool is_ollamas = colon != text.npos && (!has_owner || name.tag == "latest");
  // A path to a file that is not there. Some repositories end in .gguf too, and take a tag.
  const bool is_file = name.repository.ends_with(".gguf") && name.tag.empty();
  if (!is_repository(name.repository) || is_ollamas || is_file)
    return std::nullopt;
  if (name.revision.empty() || name.revision.find("..") != text.npos ||
      name.revision.starts_with('/'))
    throw std::runtime_error("what follows the @ is not a branch, tag or commit");
  if (colon != text.npos && name.tag.empty())
    throw std::runtime_error("a tag, such as Q4_K_M, must follow the colon");
  return name;
}

std::string hub_name::without_tag() const {
  return revision == "main" ? repository : repository + "@" + revision;
}

} // namespace troupe::hub
