#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace troupe {

using duration = std::chrono::nanoseconds;

/// A reading of an actor's clock, real or virtual. It never leaves its node.
using instant = std::chrono::time_point<std::chrono::steady_clock, duration>;

/// Reads "512MiB" or "1.5 GB". Throws std::invalid_argument, which names the units.
std::uint64_t parse_size(std::string_view text);

/// Reads "300ms", "2s" or "1h". Throws std::invalid_argument, which names the units.
duration parse_duration(std::string_view text);

/// Writes a size as in "256.6 MiB".
std::string format_size(std::uint64_t bytes);

/// Writes a time as in "300 ms" or "2.5 s".
std::string format_duration(duration time);

inline double to_seconds(duration time) {
  return std::chrono::duration<double>(time).count();
}

inline duration from_seconds(double seconds) {
  return std::chrono::duration_cast<duration>(std::chrono::duration<double>(seconds));
}

} // namespace troupe
