#pragma once

#include "messages/layer_table.hpp"

#include <optional>
#include <span>
#include <vector>

namespace troupe {

/// For each layer, the end of the longest span from there that fits a device. A layer at which no
/// span can begin is its own limit.
using layer_span_limits = std::vector<std::uint32_t>;

/// The spans that are as long as `span_limits` allows, and part of no longer one.
std::vector<layer_range> windows_of(std::span<const std::uint32_t> span_limits);

/// A device's part in a model.
struct holder {
  /// Its layers are empty while it has yet to choose.
  layer_range layers;
  /// The holder's `layer_span_limits`; empty unless it chooses for itself.
  std::span<const std::uint32_t> span_limits;
  /// Tokens a second through a unit of work; 0 until measured.
  double speed = 0;
  /// Whether it has loaded its layers.
  bool serves = false;
  /// The rows a second that its link carries to each holder, or 0 where the two cannot reach each
  /// other. It is empty if nothing is known of the links.
  std::vector<double> link_rates;

  [[nodiscard]] bool is_placed() const { return layers.begin < layers.end; }
};

/// Who holds which of a model's layers, and where a device would do most good. A span gives each
/// of its layers the tokens a second that it can pass through all of them, as far as its links can
/// bring them and take them on.
class layer_map {
public:
  /// A holder that is not measured is taken to have the median speed.
  layer_map(std::vector<holder> holders, std::uint32_t layers, layer_table table);

  /// The layers for a holder that is not placed: the weakest window, unless others must be taken
  /// for the model to be covered. Those that are not placed are taken to choose in their order.
  [[nodiscard]] layer_range choose(std::size_t who) const;

  /// Where a holder that serves should go instead, if anywhere. With all layers held, a move must
  /// clearly raise the weakest, and leave none unserved. With some missing, it must be one of the
  /// fewest moves that cover the model.
  [[nodiscard]] std::optional<layer_range> better_span(std::size_t who) const;
  /// Whether another holder's move would do more for the weak layers than this one's.
  [[nodiscard]] bool is_outdone(std::size_t who) const;

private:
  struct move {
    layer_range to;
    /// What it takes off a sum of the layers' weaknesses, in which the weakest count most.
    double relief = 0;
  };

  void weigh_links();
  [[nodiscard]] double throughput(std::size_t who, layer_range layers) const;
  void place(std::size_t who, layer_range layers);
  [[nodiscard]] bool is_covered() const;
  [[nodiscard]] std::vector<double> sorted_after(std::size_t who, layer_range layers) const;
  [[nodiscard]] layer_range weakest_window(std::size_t who) const;
  [[nodiscard]] std::optional<move> raise_weakest(std::size_t who) const;

  std::vector<holder> holders_;
  layer_table table_;
  /// For each holder, and each place where its span could begin or end, its best link to a holder
  /// of the layer on the other side. It is negative where that layer has no other holder.
  struct best_links {
    std::vector<double> inward;
    std::vector<double> outward;
  };
  std::vector<best_links> links_;
  /// Each layer's throughput counts holders that are still loading; its count of holders does not.
  std::vector<double> throughputs_;
  std::vector<std::uint32_t> servers_;
};

} // namespace troupe
