#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

/// Says what a user has named in place of a model that Troupe can serve, and what to do instead.
namespace troupe::hub {

/// Explains a name that is neither on the disk nor a hub name, if it is anything familiar.
std::optional<std::string> explain_name(const std::string& name);

/// Explains a file that is not in GGUF format.
std::string explain_file(const std::filesystem::path& file);

/// Explains a model that lacks config.json or safetensors weights, if its files are familiar.
std::optional<std::string> explain_files(const std::vector<std::string>& files);

} // namespace troupe::hub
