#pragma once

#include "messages/bulk.hpp"

#include <map>
#include <stdexcept>

namespace troupe {

/// Puts one peer's parcels together again.
class bulk_assembler {
public:
  /// The most that its unfinished parcels may hold together.
  static constexpr std::size_t max_bytes = 1 << 30;
  static constexpr std::size_t max_parcels = 1 << 16;

  /// Returns the parcel that the chunk completes, or else nothing. Throws std::runtime_error for a
  /// chunk that is out of place or over the limit.
  std::string take(bulk_chunk chunk) {
    std::string& so_far = unfinished_[chunk.parcel];
    if (chunk.state != parcel_state::cancelled && chunk.offset != so_far.size())
      throw std::runtime_error("it sent bulk data out of order");
    held_ += chunk.bytes.size();
    if (held_ > max_bytes)
      throw std::runtime_error("it sent over 1 GiB of messages at once");
    if (unfinished_.size() > max_parcels)
      throw std::runtime_error("it began too many messages at once");
    if (so_far.empty())
      so_far = std::move(chunk.bytes);
    else
      so_far += chunk.bytes;
    if (chunk.state == parcel_state::unfinished)
      return {};
    std::string ended = std::move(unfinished_.extract(chunk.parcel).mapped());
    held_ -= ended.size();
    if (chunk.state != parcel_state::whole)
      ended.clear();
    return ended;
  }

private:
  std::map<std::uint64_t, std::string> unfinished_;
  std::size_t held_ = 0;
};

} // namespace troupe
