#pragma once

#include <span>
#include <string_view>

namespace troupe {

struct page_file {
  std::string_view name;
  std::string_view content;
};

/// The files of page/. The build writes the definition, with embed.cmake.
std::span<const page_file> page_files();

} // namespace troupe
