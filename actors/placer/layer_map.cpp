#include "actors/placer/layer_map.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe {
namespace {

/// Above this share of the mean, the weakest layer is not worth a move.
constexpr double balanced_share = 0.9;
/// Measured speeds are noisy, so what a move leaves behind must stay stronger than the weakest
/// layer by this share of it, or, in a large cluster, by half of what the mover carries.
constexpr double clear_gain = 0.25;
/// A layer that is weaker by a tenth of the mean counts e times as much.
constexpr double weakness_sharpness = 10;

/// A span that is cut off from its neighbours is the weakest, though its layers are not missing.
constexpr double stranded_share = 1e-3;

bool has_layer(layer_range span, std::size_t layer) {
  return span.begin <= layer && layer < span.end;
}

std::size_t weakest_layer(const std::vector<double>& throughputs) {
  return std::ranges::min_element(throughputs) - throughputs.begin();
}

/// Looks for a chain of holders from the first layer to the last that moves as few as it can. It
/// uses no speeds, so that every node finds the same one.
class cover_search {
public:
  cover_search(std::span<const holder> holders, std::uint32_t layers)
      : holders_(holders), layers_(layers), chain_(holders.size()) {
    for (const holder& each : holders) {
      std::uint32_t longest = each.layers.end - each.layers.begin;
      for (const layer_range window : windows_of(each.span_limits))
        longest = std::max(longest, window.end - window.begin);
      longest_.push_back(longest);
    }
    extend(0, 0, std::reduce(longest_.begin(), longest_.end(), std::uint64_t{0}));
  }

  /// A holder's layers in the chain; unset if none was found, or the holder is not needed for it.
  [[nodiscard]] std::optional<layer_range> span_of(std::size_t who) const {
    return best_.empty() ? std::nullopt : best_[who];
  }

private:
  struct link {
    std::size_t who = 0;
    layer_range layers;
    std::uint32_t moves = 0;
  };

  /// The cheapest first, and of those the one that gets furthest.
  [[nodiscard]] std::vector<link> links_from(std::uint32_t layer) const {
    std::vector<link> links;
    for (std::size_t who = 0; who < holders_.size(); ++who) {
      const holder& each = holders_[who];
      const bool repeats = who > 0 && !chain_[who - 1] && holders_[who - 1].layers == each.layers &&
                           std::ranges::equal(holders_[who - 1].span_limits, each.span_limits);
      if (chain_[who] || repeats)
        continue;
      if (has_layer(each.layers, layer))
        links.push_back({who, each.layers});
      if (each.span_limits.empty() ||
          each.span_limits[layer] <= (has_layer(each.layers, layer) ? each.layers.end : layer))
        continue;
      std::uint32_t begin = 0;
      while (each.span_limits[begin] < each.span_limits[layer])
        ++begin;
      links.push_back({who, {begin, each.span_limits[begin]}, each.is_placed() ? 1U : 0U});
    }
    std::ranges::stable_sort(links, [](const link& left, const link& right) {
      return std::pair(left.moves, right.layers.end) < std::pair(right.moves, left.layers.end);
    });
    return links;
  }

  /// `spare` bounds the layers that the holders outside the chain could add.
  void extend(std::uint32_t covered, std::uint32_t moves, std::uint64_t spare) {
    if (covered == layers_) {
      best_ = chain_;
      fewest_moves_ = moves;
      return;
    }
    if (covered + spare < layers_ || steps_left_ < holders_.size())
      return;
    steps_left_ -= holders_.size();
    for (const link& next : links_from(covered)) {
      if (moves + next.moves >= fewest_moves_)
        return;
      chain_[next.who] = next.layers;
      extend(next.layers.end, moves + next.moves, spare - longest_[next.who]);
      chain_[next.who].reset();
    }
  }

  std::span<const holder> holders_;
  std::uint32_t layers_;
  std::vector<std::uint32_t> longest_;
  std::vector<std::optional<layer_range>> chain_;
  std::vector<std::optional<layer_range>> best_;
  std::uint32_t fewest_moves_ = UINT32_MAX;
  /// The problem is a hard one; this tries every order of seven unlike holders.
  std::size_t steps_left_ = 200'000;
};

} // namespace

std::vector<layer_range> windows_of(std::span<const std::uint32_t> span_limits) {
  std::vector<layer_range> windows;
  for (std::uint32_t begin = 0; begin < span_limits.size(); ++begin)
    if (span_limits[begin] > begin && (windows.empty() || span_limits[begin] > windows.back().end))
      windows.push_back({begin, span_limits[begin]});
  return windows;
}

layer_map::layer_map(std::vector<holder> holders, std::uint32_t layers, layer_table table)
    : holders_(std::move(holders)), table_(std::move(table)), throughputs_(layers),
      servers_(layers) {
  std::vector<double> speeds;
  for (const holder& each : holders_)
    if (each.speed > 0)
      speeds.push_back(each.speed);
  std::ranges::sort(speeds);
  weigh_links();
  for (std::size_t who = 0; who < holders_.size(); ++who) {
    if (holders_[who].speed <= 0)
      holders_[who].speed = speeds.empty() ? 1 : speeds[speeds.size() / 2];
    place(who, holders_[who].layers);
  }
}

void layer_map::weigh_links() {
  if (holders_.empty() || holders_.front().link_rates.empty())
    return;
  const std::vector<double> none(throughputs_.size() + 1, -1);
  links_.assign(holders_.size(), {none, none});
  for (std::size_t who = 0; who < holders_.size(); ++who)
    for (std::size_t other = 0; other < holders_.size(); ++other) {
      const layer_range held = other != who ? holders_[other].layers : layer_range{};
      for (std::uint32_t layer = held.begin; layer < held.end; ++layer) {
        double& inward = links_[who].inward[layer + 1];
        double& outward = links_[who].outward[layer];
        inward = std::max(inward, holders_[other].link_rates[who]);
        outward = std::max(outward, holders_[who].link_rates[other]);
      }
    }
}

double layer_map::throughput(std::size_t who, layer_range layers) const {
  const double computed = holders_[who].speed / table_.work(layers);
  if (links_.empty())
    return computed;
  double passed = computed;
  for (const double rate : {links_[who].inward[layers.begin], links_[who].outward[layers.end]})
    if (rate >= 0)
      passed = std::min(passed, rate > 0 ? rate : computed * stranded_share);
  return passed;
}

/// Gives layers to a holder that does not count yet.
void layer_map::place(std::size_t who, layer_range layers) {
  holders_[who].layers = layers;
  const double brought = throughput(who, layers);
  for (std::uint32_t layer = layers.begin; layer < layers.end; ++layer) {
    throughputs_[layer] += brought;
    servers_[layer] += holders_[who].serves ? 1 : 0;
  }
}

bool layer_map::is_covered() const {
  return std::ranges::min(throughputs_) > 0;
}

/// The sorted throughputs if `who` took `layers`. The later in dictionary order is the better.
std::vector<double> layer_map::sorted_after(std::size_t who, layer_range layers) const {
  const layer_range left = holders_[who].layers;
  const double brought = throughput(who, layers);
  const double carried = throughput(who, left);
  std::vector<double> after = throughputs_;
  for (std::size_t layer = 0; layer < after.size(); ++layer)
    after[layer] +=
        (has_layer(layers, layer) ? brought : 0) - (has_layer(left, layer) ? carried : 0);
  std::ranges::sort(after);
  return after;
}

/// The span chosen has the first of the weakest layers that the holder can take, so that an empty
/// model is filled from one end, without gaps.
layer_range layer_map::weakest_window(std::size_t who) const {
  const std::vector<layer_range> windows = windows_of(holders_[who].span_limits);
  std::size_t weakest = windows.front().begin;
  for (const layer_range window : windows)
    for (std::size_t layer = window.begin; layer < window.end; ++layer)
      weakest = throughputs_[layer] < throughputs_[weakest] ? layer : weakest;
  layer_range best;
  std::vector<double> best_result;
  for (const layer_range window : windows)
    if (has_layer(window, weakest))
      if (std::vector<double> result = sorted_after(who, window); result > best_result) {
        best = window;
        best_result = std::move(result);
      }
  return best;
}

layer_range layer_map::choose(std::size_t who) const {
  layer_map greedy = *this;
  for (std::size_t each = 0; each < holders_.size() && (each <= who || !greedy.is_covered());
       ++each)
    if (!holders_[each].is_placed())
      greedy.place(each, greedy.weakest_window(each));
  if (greedy.is_covered())
    return greedy.holders_[who].layers;
  const cover_search search(holders_, static_cast<std::uint32_t>(throughputs_.size()));
  return search.span_of(who).value_or(greedy.holders_[who].layers);
}

std::optional<layer_range> layer_map::better_span(std::size_t who) const {
  if (is_covered()) {
    const auto found = raise_weakest(who);
    return found ? std::optional(found->to) : std::nullopt;
  }
  const auto place =
      cover_search(holders_, static_cast<std::uint32_t>(throughputs_.size())).span_of(who);
  return place != holders_[who].layers ? place : std::nullopt;
}

bool layer_map::is_outdone(std::size_t who) const {
  const auto own = is_covered() ? raise_weakest(who) : std::nullopt;
  for (std::size_t other = 0; own && other < holders_.size(); ++other)
    if (const auto found = holders_[other].serves ? raise_weakest(other) : std::nullopt;
        found && std::pair(found->relief, who) > std::pair(own->relief, other))
      return true;
  return false;
}

std::optional<layer_map::move> layer_map::raise_weakest(std::size_t who) const {
  const std::size_t weakest = weakest_layer(throughputs_);
  const double lowest = throughputs_[weakest];
  const double mean = std::reduce(throughputs_.begin(), throughputs_.end()) /
                      static_cast<double>(throughputs_.size());
  const layer_range left = holders_[who].layers;
  if (lowest >= balanced_share * mean || has_layer(left, weakest))
    return std::nullopt;
  // While it loads, it serves neither its old layers nor its new ones.
  if (std::count(servers_.begin() + left.begin, servers_.begin() + left.end, 1U) > 0)
    return std::nullopt;

  const double carried = throughput(who, left);
  const double clearly_more = lowest + std::min(clear_gain * lowest, carried / 2);
  const auto weakness = [lowest, mean](double tokens) {
    return std::exp(weakness_sharpness * (lowest - tokens) / mean);
  };
  std::optional<move> best;
  for (const layer_range window : windows_of(holders_[who].span_limits)) {
    const double brought = throughput(who, window);
    bool is_clear = has_layer(window, weakest) && lowest + brought >= clearly_more;
    double relief = 0;
    for (std::size_t layer = 0; is_clear && layer < throughputs_.size(); ++layer) {
      const double change =
          (has_layer(window, layer) ? brought : 0) - (has_layer(left, layer) ? carried : 0);
      if (change == 0)
        continue;
      is_clear = change > 0 || throughputs_[layer] + change >= clearly_more;
      relief += weakness(throughputs_[layer]) - weakness(throughputs_[layer] + change);
    }
    if (is_clear && relief > (best ? best->relief : 0))
      best = {window, relief};
  }
  return best;
}

} // namespace troupe
