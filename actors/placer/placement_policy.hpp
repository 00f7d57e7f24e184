#pragma once

#include "actors/placer/layer_map.hpp"
#include "base/units.hpp"
#include "messages/links.hpp"
#include "messages/records.hpp"

#include <random>
#include <set>
#include <span>

namespace troupe {

/// One device that chooses its own layers of one model.
struct placement_task {
  std::size_t device = 0;
  /// Its claims, but for their layers and state. Their uid is its instance's with a further
  /// coordinate.
  instance_record claim;
  layer_table table;
  /// The layers that it has been given already, if any.
  std::optional<layer_range> layers;
  /// Whether it has been told of other nodes, and so waits a while for the first.
  bool expects_peers = false;
};

/// Decides when a device takes layers and when it moves. Nobody leads: each device announces a
/// claim before it acts, waits until the others must have seen it, and yields to theirs.
class placement_policy {
public:
  placement_policy(placement_task task, std::uint64_t seed, instant now);

  void set_links(link_table links) { links_ = std::move(links); }
  /// Returns the layers to load now, in place of any that the device has. `peers` counts the other
  /// nodes that are connected.
  std::optional<layer_range> review(std::span<const instance_record> records, std::size_t peers,
                                    instant now);
  /// When to review again, if the records stay as they are.
  [[nodiscard]] std::optional<instant> due() const;
  /// The record to announce beside its instance's, if any.
  [[nodiscard]] std::optional<instance_record> claim() const;
  [[nodiscard]] const placement_task& task() const { return task_; }

private:
  enum class phase : std::uint8_t { choosing, loading, serving, proposing, moving };

  /// What the records say of this model.
  struct survey {
    std::vector<holder> holders;
    /// This device's index among the holders.
    std::size_t self = 0;
    /// This device's own instance, if that is online.
    const instance_record* own = nullptr;
    std::vector<address> choosers;
    /// Whether a chooser goes before this one.
    bool must_yield = false;
    bool other_moves = false;
  };

  [[nodiscard]] survey read(std::span<const instance_record> records) const;
  [[nodiscard]] layer_map map_of(survey& seen) const;
  std::optional<layer_range> choose(survey seen, std::size_t peers, instant now);
  void consider_moving(survey seen, instant now);
  std::optional<layer_range> confirm_move(survey seen, instant now);
  void serve(instant next_look);

  placement_task task_;
  link_table links_;
  std::mt19937_64 random_;
  phase phase_;
  layer_range claimed_;
  /// The end of the present wait, and the latest that choosing may be put off to.
  instant due_;
  instant choose_by_;
  instant last_review_;
  std::set<address> seen_choosers_;
  std::size_t most_peers_ = 0;
  /// When to move, if a move has been worthwhile at every look so far.
  std::optional<instant> move_at_;
  /// Until this time it leaves the move to a device that would do more good.
  instant yields_until_{};
  /// The instance that a move ends.
  address leaving_;
};

} // namespace troupe
