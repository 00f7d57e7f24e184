#include "base/files.hpp"

#include "base/utf8.hpp"

#include <boost/json/parser.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace troupe {

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0)
    bytes.append(block.data(), static_cast<std::size_t>(file.gcount()));
  if (!file.eof())
    throw std::runtime_error(
        fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
  return bytes;
}

boost::json::value read_json_file(const std::filesystem::path& path) {
  const std::string bytes = read_file(path) + "\n"; // Ends a comment on the last line.
  const std::string_view text = without_bom(bytes);

  boost::json::parse_options options;
  options.allow_comments = true;
  options.allow_trailing_commas = true;
  boost::json::parser parser({}, options);
  boost::json::error_code error;
  const std::size_t consumed = parser.write(text.data(), text.size(), error);
  if (error) {
    const auto line =
        1 + std::ranges::count(text.substr(0, std::min(consumed, text.size() - 1)), '\n');
    throw std::runtime_error(fmt::format("{}, line {}: not valid JSON in UTF-8 ({})", path.string(),
                                         line, error.message()));
  }
  return parser.release();
}

} // namespace troupe
