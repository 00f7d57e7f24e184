#pragma once

#include "actors/balancer/hop_table.hpp"
#include "messages/layer_table.hpp"

namespace troupe {

/// What one instance asks for a part in one route.
struct span_offer {
  /// The instance's position in the `hop_table`.
  std::size_t instance = 0;
  /// All that it holds, which fixes its place in a route.
  layer_range held;
  /// The stage may be any part of these.
  layer_range layers;
  double fixed_seconds = 0;
  /// The price of each unit of its layers' work.
  double work_seconds = 0;
  /// An instance that takes no stages is a route by itself or nothing.
  bool takes_stages = true;
  /// The rows for the next stage, its own and others', weighed as in a `finish_time`'s price.
  double rows = 0;
};

struct priced_stage {
  std::size_t instance = 0;
  layer_range layers;
  /// The `layers` of its offer.
  layer_range offered;
};

struct priced_route {
  /// There are no stages if there is no route.
  std::vector<priced_stage> stages;
  double seconds = 0;
};

/// The cheapest route through `layers` layers that goes round its stages `laps` times, the last
/// passing each token back to the first. It changes stage only at the cuts of `table`. The search
/// is exact for the six most promising first stages, and tries others only to find a route at all.
priced_route cheapest_route(std::vector<span_offer> offers, std::uint32_t layers,
                            const layer_table& table, const hop_table& hops, double laps);

} // namespace troupe
