#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

// What the readers of every format of weights share.
namespace troupe {

/// Throws std::runtime_error with "FILE `problem`".
[[noreturn]] void refuse_file(const std::filesystem::path& file, std::string_view problem);

/// Refuses a file of `size` bytes as cut off, if it has fewer than `needed`.
void require_size(const std::filesystem::path& file, std::uint64_t size, std::uint64_t needed);

/// Maps these bytes alone, so that the file never counts as resident beside the loaded weights.
std::shared_ptr<const std::byte> map_bytes(const std::filesystem::path& file, std::uint64_t offset,
                                           std::size_t bytes);

} // namespace troupe
