#pragma once

#include "actors/placer/placement_policy.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace troupe::test {

/// Room for `layers` of a model's layers, less `end_cost` for each of its two ends.
inline layer_span_limits span_limits_of(std::uint32_t model_layers, double layers,
                                        double end_cost = 0) {
  layer_span_limits span_limits(model_layers);
  for (std::uint32_t begin = 0; begin < model_layers; ++begin) {
    std::uint32_t end = model_layers;
    while (end > begin && end - begin + end_cost * ((begin == 0) + (end == model_layers)) > layers)
      --end;
    span_limits[begin] = end;
  }
  return span_limits;
}

/// A production policy for each node, without the actors. Every node sees the records as they were
/// one `step` ago.
class placement_lab {
public:
  static constexpr duration step = std::chrono::milliseconds(500);
  static constexpr std::uint32_t row_bytes = 1000;

  struct node {
    placement_policy policy;
    double speed = 1;
    layer_range layers;
    instant loaded_at = instant::max();
    std::uint32_t loads = 0;
  };

  placement_lab(std::uint32_t layers, duration load_time, std::uint64_t seed = 1)
      : layers_(layers), load_time_(load_time), random_(seed) {}

  /// With `held`, it has those layers already.
  std::uint64_t join(layer_span_limits span_limits, double speed = 1,
                     std::optional<layer_range> held = {}) {
    const std::uint64_t id = random_();
    const instance_record claim{
        .id = {"m", {0, 0}},
        .instance = {id, 1000},
        .details =
            generator_details{.model_layers = layers_, .span_limits = std::move(span_limits)}};
    nodes.emplace(id, node{{{.claim = claim, .layers = held}, id, now},
                           speed,
                           held.value_or(layer_range{}),
                           held ? now : instant::max()});
    return id;
  }

  void pass(duration time) {
    for (const instant end = now + time; now < end; now += step) {
      const std::vector<instance_record> seen = records();
      for (auto& [id, each] : nodes)
        each.policy.set_links(links);
      for (auto& [id, each] : nodes)
        if (const auto layers = each.policy.review(seen, nodes.size() - 1, now)) {
          moves += each.layers.end > 0 ? 1 : 0;
          each.layers = *layers;
          each.loaded_at = now + load_time_;
          ++each.loads;
        }
      lowest_weakest = std::min(lowest_weakest, weakest());
      most_loading = std::max<std::size_t>(
          most_loading, std::ranges::count_if(nodes, [this](const auto& each) {
            return each.second.layers.end > 0 && each.second.loaded_at > now;
          }));
    }
  }

  /// The throughput of the weakest layer, without nodes that are loading.
  [[nodiscard]] double weakest() const {
    std::vector<double> throughputs(layers_);
    for (const auto& [id, each] : nodes)
      for (std::uint32_t layer = each.layers.begin;
           each.loaded_at <= now && layer < each.layers.end; ++layer)
        throughputs[layer] += each.speed / (each.layers.end - each.layers.begin);
    return std::ranges::min(throughputs);
  }

  std::map<std::uint64_t, node> nodes;
  link_table links;
  instant now{};
  std::size_t moves = 0;
  /// These two are over all steps.
  double lowest_weakest = HUGE_VAL;
  std::size_t most_loading = 0;

private:
  [[nodiscard]] std::vector<instance_record> records() const {
    std::vector<instance_record> all;
    for (const auto& [id, each] : nodes) {
      if (auto claim = each.policy.claim())
        all.push_back(std::move(*claim));
      if (each.loaded_at > now)
        continue;
      instance_record& own = all.emplace_back(each.policy.task().claim);
      own.id.coordinates.pop_back();
      own.instance.id = each.loads + 1;
      own.layers = each.layers;
      own.generator().takes_stages = true;
      own.generator().row_bytes = row_bytes;
      own.load.token_seconds =
          static_cast<float>((each.layers.end - each.layers.begin) / each.speed);
    }
    return all;
  }

  std::uint32_t layers_;
  duration load_time_;
  std::mt19937_64 random_;
};

/// The highest weakest layer that a search with full knowledge and free moves finds: each node in
/// turn takes its best window under an ever sharper soft minimum, from several random starts.
inline double best_central_placement(const placement_lab& lab, std::uint32_t layers,
                                     std::mt19937_64& random) {
  struct candidate {
    double speed;
    std::vector<layer_range> windows;
    layer_range taken;
  };
  std::vector<candidate> all;
  double mean = 0;
  for (const auto& [id, each] : lab.nodes) {
    all.push_back({each.speed, windows_of(each.policy.task().claim.generator().span_limits)});
    mean += each.speed / layers;
  }
  double best = 0;
  for (int start = 0; start < 4; ++start) {
    std::vector<double> throughputs(layers);
    const auto add = [&throughputs](const candidate& each, double sign) {
      for (std::uint32_t layer = each.taken.begin; layer < each.taken.end; ++layer)
        throughputs[layer] += sign * each.speed / (each.taken.end - each.taken.begin);
    };
    for (candidate& each : all) {
      each.taken = each.windows[random() % each.windows.size()];
      add(each, 1);
    }
    for (int round = 0; round < 20; ++round) {
      const double sharpness = std::pow(1.3, round) / mean;
      std::ranges::shuffle(all, random);
      for (candidate& each : all) {
        add(each, -1);
        const double lowest = std::ranges::min(throughputs);
        std::vector<double> need_before{0};
        for (const double throughput : throughputs)
          need_before.push_back(need_before.back() + std::exp(sharpness * (lowest - throughput)));
        each.taken = std::ranges::max(each.windows, {}, [&](layer_range window) {
          return (need_before[window.end] - need_before[window.begin]) *
                 -std::expm1(-sharpness * each.speed / (window.end - window.begin));
        });
        add(each, 1);
        best = std::max(best, std::ranges::min(throughputs));
      }
    }
  }
  return best;
}

struct churn_result {
  /// For each sample, the weakest layer over the central search's, and over the mean of all layers,
  /// which no placement can pass. Both of those count the nodes that are still loading.
  std::vector<double> of_search;
  std::vector<double> of_bound;
  std::size_t changes = 0;
  std::size_t moves = 0;
};

/// `count` nodes start together. Then one leaves without a word, or a new one comes, every 10 s on
/// average. Memory and speed each vary eightfold, and loading takes 20 s.
inline churn_result run_churn(std::size_t count, std::uint32_t layers, int minutes,
                              std::uint64_t seed) {
  using namespace std::chrono_literals;
  std::mt19937_64 random(seed);
  placement_lab lab(layers, 20s, seed);
  const auto uniform = [&random] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  const auto join = [&] {
    layer_span_limits span_limits =
        span_limits_of(layers, layers / 20.0 * std::pow(8, uniform()), layers / 80.0);
    lab.join(std::move(span_limits), 100 * std::pow(8, uniform()));
  };
  while (lab.nodes.size() < count)
    join();
  lab.pass(1min);
  churn_result result;
  for (int second = 1; second <= 60 * minutes; ++second) {
    if (uniform() < 0.1) {
      ++result.changes;
      // The cluster is drawn back towards its size.
      if (uniform() <
          std::pow(static_cast<double>(lab.nodes.size()) / static_cast<double>(count), 8) / 2)
        lab.nodes.erase(
            std::next(lab.nodes.begin(), static_cast<int>(random() % lab.nodes.size())));
      else
        join();
    }
    lab.pass(1s);
    if (second % 30 != 0)
      continue;
    double bound = 0;
    for (const auto& [id, each] : lab.nodes)
      bound += each.speed / layers;
    result.of_search.push_back(lab.weakest() / best_central_placement(lab, layers, random));
    result.of_bound.push_back(lab.weakest() / bound);
  }
  result.moves = lab.moves;
  return result;
}

} // namespace troupe::test
