#pragma once

#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/records.hpp"
#include "messages/step_cost.hpp"

#include <optional>
#include <span>
#include <unordered_map>

namespace troupe {

/// An exponential average of seconds per unit of size, corrected for its start at zero.
class measured_pace {
public:
  void add(double seconds_per_unit);
  [[nodiscard]] std::optional<double> seconds_per_unit() const;

private:
  double sum_ = 0;
  double weight_ = 0;
};

/// A conversation stays where this many more of its tokens are cached, unless it would then take
/// `too_busy` times as long. Predictions alone are too noisy to keep a short one in place.
inline constexpr std::uint32_t worthwhile_prefix = 32;
inline constexpr double too_busy = 1.5;

struct cached_prefix {
  std::uint32_t tokens = 0;
  /// The layers that it is cached for. It is of no use to a stage with others.
  layer_range layers;
};

/// The prefixes that an instance has probably cached. Old ones are forgotten a half at a time.
class prefix_memory {
public:
  void add(std::span<const std::uint64_t> hashes, layer_range layers, std::uint64_t cache_tokens);
  /// Announcements do not say for which layers, so this keeps what `add` was told of that.
  void add_announced(const instance_record& record);
  /// The longest of these prefixes that it knows.
  [[nodiscard]] cached_prefix longest(std::span<const std::uint64_t> hashes) const;
  [[nodiscard]] std::uint32_t cached_tokens(std::span<const std::uint64_t> hashes,
                                            layer_range layers) const;

private:
  void make_room(std::uint64_t cache_tokens);

  std::unordered_map<std::uint64_t, layer_range> newer_;
  std::unordered_map<std::uint64_t, layer_range> older_;
};

inline std::uint64_t expected_length(const lease_request& request) {
  return std::uint64_t{request.prompt_tokens} + request.reply_tokens;
}

/// The prompt, and the reply at its limit.
inline std::uint64_t longest_length(const lease_request& request) {
  return std::uint64_t{request.prompt_tokens} + std::max(request.reply_limit, request.reply_tokens);
}

/// Announced speeds that differ by no more than this factor may well be the same.
inline constexpr double speed_noise = 1.4;

/// An announced speed, taken as the fastest where it is within the noise of measuring: over a whole
/// reply, that noise would outweigh real differences in load.
step_cost settled_cost(const instance_load& load, const step_cost& fastest);

struct finish_time {
  double seconds = 0;
  /// The same, where waiting for other prompts counts extra, and the request's own prompt counts
  /// once for each sequence that it holds up.
  double price = 0;
};

/// When `request` would finish behind `ahead`, with `cached` tokens of its prompt already there.
finish_time predict_finish(const instance_record& record, const step_cost& cost,
                           const backlog& ahead, const lease_request& request,
                           std::uint32_t cached);

} // namespace troupe
