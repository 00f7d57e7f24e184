#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// A model on this machine.
struct local_model {
  std::filesystem::path folder;
  /// The parts of the chosen GGUF file, as paths from the folder. Empty for any other format.
  std::vector<std::string> gguf_parts;
};

/// Whether a service's source is a folder, FOLDER:TAG or a GGUF file.
bool is_local_model(const std::string& source);

/// Empty unless `is_local_model`. Throws std::runtime_error if the source leaves the choice of a
/// GGUF file open, or a part is missing.
std::optional<local_model> find_local_model(const std::string& source);

/// The name that a GGUF model on this machine is served under: that of its file, which unlike its
/// path is the same on every machine. Empty for any other source, and for one that cannot be
/// opened.
std::optional<std::string> local_gguf_name(const std::string& source);

/// The paths of the GGUF files in a folder and in its own folders, in order.
std::vector<std::string> gguf_files_under(const std::filesystem::path& folder);

} // namespace troupe
