#pragma once

#include "messages/membership.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace troupe {

/// What goes on the wire before a frame of this size.
inline std::array<char, 4> frame_header(std::size_t size) {
  return {static_cast<char>(size >> 24), static_cast<char>(size >> 16),
          static_cast<char>(size >> 8), static_cast<char>(size)};
}

/// Cuts a stream of bytes into frames. Whatever is announced, it takes at most 512 KiB ahead.
class frame_reader {
public:
  /// Consumes `bytes` up to the end of the next frame and returns that, or consumes them all.
  /// Stops for good at a frame over the limit.
  std::optional<std::string> next(std::string_view& bytes) {
    for (; header_bytes_ < 4 && !bytes.empty(); ++header_bytes_, bytes.remove_prefix(1))
      size_ = size_ << 8 | static_cast<unsigned char>(bytes.front());
    if (header_bytes_ < 4 || over_limit())
      return std::nullopt;
    const std::string_view part = bytes.substr(0, size_ - frame_.size());
    if (frame_.empty())
      frame_.reserve(std::min<std::size_t>(size_, 512 << 10));
    frame_ += part;
    bytes.remove_prefix(part.size());
    if (frame_.size() < size_)
      return std::nullopt;
    header_bytes_ = size_ = 0;
    return std::exchange(frame_, {});
  }

  [[nodiscard]] bool over_limit() const { return size_ > max_frame_bytes; }

private:
  std::size_t header_bytes_ = 0;
  std::size_t size_ = 0;
  std::string frame_;
};

} // namespace troupe
