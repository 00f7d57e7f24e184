#pragma once

#include <boost/json/value.hpp>

#include <filesystem>
#include <string>

namespace troupe {

/// Reads a whole file. Throws std::runtime_error with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Reads JSON as editors save it: a byte-order mark, comments and trailing commas are accepted.
/// Throws std::runtime_error with the path, the line and the cause.
boost::json::value read_json_file(const std::filesystem::path& path);

} // namespace troupe
