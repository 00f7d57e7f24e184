#pragma once

#include "base/units.hpp"
#include "messages/leases.hpp"
#include "messages/records.hpp"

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

/// Seconds until `request` would finish on an instance that has announced its speed, behind `ahead`
/// and with `cached` tokens of its prompt already there.
double predict_finish(const instance_record& record, const backlog& ahead,
                      const lease_request& request, std::uint32_t cached);

} // namespace troupe
