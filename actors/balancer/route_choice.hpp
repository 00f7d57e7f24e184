#pragma once

#include "actors/balancer/link_bans.hpp"
#include "actors/balancer/member.hpp"
#include "actors/balancer/span_table.hpp"

#include <random>

namespace troupe {

/// A service's generators, priced for one request at a time.
class route_choice {
public:
  /// `members` must outlive it, and keep their records.
  route_choice(std::vector<member*> members, std::uint32_t layers, layer_table table,
               const link_table& links, const link_bans& bans, instant now);

  struct chosen_stage {
    member* holder = nullptr;
    layer_range layers;
  };

  /// The route on which `request` would finish first; empty if there is none.
  [[nodiscard]] std::vector<chosen_stage> choose(const lease_request& request, std::uint64_t node,
                                                 instant now, std::mt19937_64& random) const;

  /// If cuts between nodes leave the instances that are online no route, a sentence that names one.
  [[nodiscard]] std::string describe_cuts() const;

private:
  [[nodiscard]] double crossing_seconds(const std::vector<priced_stage>& stages,
                                        std::uint32_t rows) const;
  void even_out(std::vector<priced_stage>& stages) const;
  [[nodiscard]] span_offer price(std::size_t index, const lease_request& request,
                                 std::uint32_t cached) const;

  std::vector<member*> members_;
  std::uint32_t layers_;
  layer_table table_;
  /// The work of each member's layers.
  std::vector<double> works_;
  hop_table hops_;
  /// The cost of a unit of work on the fastest instance.
  step_cost fastest_{HUGE_VAL, HUGE_VAL};
};

} // namespace troupe
