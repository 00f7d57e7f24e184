#include "model/formats/weight_files.hpp"

#include "base/utf8.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace troupe {

namespace fs = std::filesystem;

void refuse_file(const fs::path& file, std::string_view problem) {
  throw std::runtime_error(to_valid_utf8(fmt::format("{} {}", file.string(), problem)));
}

void require_size(const fs::path& file, std::uint64_t size, std::uint64_t needed) {
  if (size < needed)
    refuse_file(file,
                fmt::format("is cut off: it has {} bytes and needs {}. Copy or download it again",
                            size, needed));
}

std::shared_ptr<const std::byte> map_bytes(const fs::path& file, std::uint64_t offset,
                                           std::size_t bytes) {
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t length = lead + bytes;
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  void* start = descriptor < 0 ? MAP_FAILED
                               : mmap(nullptr, length, PROT_READ, MAP_PRIVATE | MAP_POPULATE,
                                      descriptor, static_cast<off_t>(offset - lead));
  const int cause = errno;
  if (descriptor >= 0)
    close(descriptor);
  if (start == MAP_FAILED)
    refuse_file(file, fmt::format("cannot be read: {}", std::strerror(cause)));
  return {static_cast<const std::byte*>(start) + lead,
          [start, length](const std::byte*) { munmap(start, length); }};
}

} // namespace troupe
