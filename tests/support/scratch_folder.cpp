#include "tests/support/scratch_folder.hpp"

#include <cstdlib>
#include <fstream>

namespace troupe::test {

std::filesystem::path data_folder() {
  const char* moved = std::getenv("TROUPE_TEST_DATA");
  return moved != nullptr ? moved : TROUPE_TEST_DATA;
}

scratch_folder::scratch_folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

scratch_folder::~scratch_folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path scratch_folder::write(const std::filesystem::path& name,
                                            std::string_view bytes) const {
  auto file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

} // namespace troupe::test
