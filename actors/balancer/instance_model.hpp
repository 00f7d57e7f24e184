#pragma once

#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/records.hpp"
#include "messages/step_cost.hpp"

#include <optional>
#include <span>
#include <unordered_set>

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

/// The prefixes that an instance has probably cached. Old ones are forgotten a half at a time.
class prefix_memory {
public:
  void add(std::span<const std::uint64_t> hashes, std::uint64_t cache_tokens);
  /// The tokens of the longest of these prefixes that it knows.
  [[nodiscard]] std::uint32_t cached_tokens(std::span<const std::uint64_t> hashes) const;

private:
  std::unordered_set<std::uint64_t> newer_;
  std::unordered_set<std::uint64_t> older_;
};

/// An announced speed, taken as the fastest where it is within the noise of measuring: over a whole
/// reply, that noise would outweigh real differences in load.
step_cost settled_cost(const instance_load& load, const step_cost& fastest);

/// Seconds until `request` would finish behind `ahead`, with `cached` tokens of its prompt already
/// there. Waiting for other prompts counts extra, and its own prompt counts once for each sequence
/// that it holds up.
double predict_finish(const instance_record& record, const step_cost& cost, const backlog& ahead,
                      const lease_request& request, std::uint32_t cached);

} // namespace troupe
