#pragma once

#include "base/units.hpp"

#include <filesystem>
#include <vector>

namespace troupe::cli {

struct trace_request {
  /// The request_id column; without one, the row's number from 0.
  std::uint64_t id = 0;
  /// The arrival time: as written if in seconds, and for dates since the earliest.
  duration arrival{};
  int prompt_tokens = 0;
  int output_tokens = 0;

  bool operator==(const trace_request&) const = default;
};

/// Reads a CSV file with the columns arrival_timestamp, prompt_size and token_size, or Azure's
/// TIMESTAMP, ContextTokens and GeneratedTokens. Returns at least one request, in order of arrival.
/// Throws std::runtime_error with the path, the line and the cause.
std::vector<trace_request> read_trace(const std::filesystem::path& path);

} // namespace troupe::cli
