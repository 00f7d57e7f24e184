#pragma once

#include "simulator/scenario.hpp"

#include <random>

namespace troupe::test {

/// Far longer than any fault and the bans that follow it, or a queue of long replies that run one
/// at a time. So a request that times out was lost.
inline constexpr duration request_timeout = std::chrono::minutes(20);

class dice {
public:
  explicit dice(std::uint64_t seed) : random_(seed) {}

  std::uint32_t between(std::uint32_t low, std::uint32_t high) {
    return low + static_cast<std::uint32_t>(random_() % (high - low + 1));
  }
  duration between(duration low, duration high) {
    return low + duration(random_() % static_cast<std::uint64_t>((high - low).count() + 1));
  }
  bool one_in(std::uint32_t odds) { return between(1, odds) == 1; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }

private:
  std::mt19937_64 random_;
};

/// Whole instances, roles, spans, or all of them, for the scripted model, with no faults.
scenario draw_scenario(dice& roll);

/// Adds faults of machines. They begin within `busy_time`, and none leaves a layer without a holder
/// for good.
void add_faults(dice& roll, scenario& drawn, duration busy_time);

/// The longest sequence that one of its machines takes.
std::uint32_t context_of(const scenario_pool& pool);

} // namespace troupe::test
