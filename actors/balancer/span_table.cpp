#include "actors/balancer/span_table.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

constexpr std::size_t most_first_stages = 6;

/// Shortest paths from every (span, layer) to the end of the model. Prices are linear in work, so
/// a stage is best left as early or as late as the next one allows, and only those two are tried.
class route_search {
public:
  route_search(std::vector<span_offer> offers, std::uint32_t layers, const layer_table& table,
               const hop_table& hops, double laps)
      : offers_(std::move(offers)), layers_(layers), table_(&table), hops_(&hops), laps_(laps) {
    std::ranges::stable_sort(offers_, {}, place_of);
    for (const span_offer& offer : offers_) {
      first_path_.push_back(paths_.size());
      paths_.resize(paths_.size() + offer.layers.end - offer.layers.begin);
    }
  }

  /// The way back depends on the first stage, so each is solved apart, best lower bound first.
  priced_route run() {
    solve(nullptr);
    std::vector<std::pair<double, std::size_t>> bounds;
    for (std::size_t first = 0; first < offers_.size(); ++first)
      if (offers_[first].layers.begin == 0)
        bounds.emplace_back(price_from(first) + shortest_way_back(offers_[first]), first);
    std::ranges::sort(bounds);
    priced_route best{{}, HUGE_VAL};
    for (std::size_t tried = 0; const auto& [bound, first] : bounds) {
      if (bound >= best.seconds || (tried++ >= most_first_stages && !best.stages.empty()))
        break;
      solve(&offers_[first]);
      if (price_from(first) < best.seconds)
        best = {stages_from(first), price_from(first)};
    }
    return best;
  }

private:
  /// The rest of a route from one layer of a span, without that span's fixed price.
  struct path {
    double seconds = HUGE_VAL;
    std::uint32_t leaves_at = 0;
    std::uint32_t next = 0;
  };

  static std::pair<std::uint32_t, std::uint32_t> place_of(const span_offer& offer) {
    return {offer.held.end, offer.held.begin};
  }

  path& path_at(std::size_t span, std::uint32_t layer) {
    return paths_[first_path_[span] + layer - offers_[span].layers.begin];
  }

  double price_from(std::size_t first) {
    return offers_[first].fixed_seconds + path_at(first, 0).seconds;
  }

  [[nodiscard]] double price_of(const span_offer& offer, std::uint32_t layer) const {
    return offer.work_seconds * table_->at(layer).work;
  }

  [[nodiscard]] double hop(const span_offer& from, const span_offer& to) const {
    return laps_ * hops_->seconds(from.instance, to.instance);
  }

  [[nodiscard]] double shortest_way_back(const span_offer& first) const {
    double shortest = HUGE_VAL;
    for (const span_offer& last : offers_)
      if (last.layers.end == layers_)
        shortest = std::min(shortest, hop(last, first));
    return shortest;
  }

  /// Prices every path. Without `first`, the way back is free.
  void solve(const span_offer* first) {
    std::ranges::fill(paths_, path{});
    for (std::size_t span = offers_.size(); span-- > 0;) {
      const span_offer& own = offers_[span];
      if (own.layers.end == layers_)
        path_at(span, layers_ - 1) = {
            price_of(own, layers_ - 1) + (first != nullptr ? hop(own, *first) : 0), layers_};
      for (std::size_t next = span + 1; own.takes_stages && next < offers_.size(); ++next)
        try_handing_over(span, next);
      for (std::uint32_t layer = own.layers.end - 1; layer-- > own.layers.begin;) {
        path staying = path_at(span, layer + 1);
        staying.seconds += price_of(own, layer);
        if (staying.seconds <= path_at(span, layer).seconds)
          path_at(span, layer) = staying;
      }
    }
  }

  void try_handing_over(std::size_t span, std::size_t next) {
    const span_offer& own = offers_[span];
    const span_offer& other = offers_[next];
    const std::uint32_t earliest =
        table_->first_cut_from(std::max(other.layers.begin, own.layers.begin + 1));
    const std::uint32_t latest =
        table_->last_cut_up_to(std::min(own.layers.end, other.layers.end - 1));
    if (earliest > latest || !other.takes_stages || own.held == other.held)
      return;
    const double entry = hop(own, other) +
                         own.rows * hops_->row_seconds(own.instance, other.instance) +
                         other.fixed_seconds;
    for (const std::uint32_t cut : {latest, earliest})
      if (const double seconds = price_of(own, cut - 1) + entry + path_at(next, cut).seconds;
          seconds < path_at(span, cut - 1).seconds)
        path_at(span, cut - 1) = {seconds, cut, static_cast<std::uint32_t>(next)};
  }

  std::vector<priced_stage> stages_from(std::size_t span) {
    std::vector<priced_stage> stages;
    for (std::uint32_t layer = 0; layer < layers_;) {
      const path& way = path_at(span, layer);
      stages.push_back({offers_[span].instance, {layer, way.leaves_at}, offers_[span].layers});
      layer = way.leaves_at;
      span = way.next;
    }
    return stages;
  }

  std::vector<span_offer> offers_;
  std::uint32_t layers_;
  const layer_table* table_;
  const hop_table* hops_;
  double laps_;
  std::vector<path> paths_;
  std::vector<std::size_t> first_path_;
};

} // namespace

priced_route cheapest_route(std::vector<span_offer> offers, std::uint32_t layers,
                            const layer_table& table, const hop_table& hops, double laps) {
  return route_search(std::move(offers), layers, table, hops, laps).run();
}

} // namespace troupe
