#pragma once

#include <filesystem>
#include <string_view>

namespace troupe::test {

/// The checked-in fixtures: tests/data.
std::filesystem::path data_folder();

/// An empty folder that is removed along with this object.
class scratch_folder {
public:
  scratch_folder();
  scratch_folder(const scratch_folder&) = delete;
  scratch_folder& operator=(const scratch_folder&) = delete;
  ~scratch_folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Creates or replaces a file, with its parent folders, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

private:
  std::filesystem::path path_;
};

} // namespace troupe::test
