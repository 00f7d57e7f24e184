#pragma once

#include "actors/balancer/instance_model.hpp"

#include <tuple>

namespace troupe {

/// What leases ask of one instance.
struct commitment {
  backlog work;
  std::uint32_t leases = 0;
  /// Summed over the leases, since a route may use only some of an instance's.
  std::uint32_t layers = 0;
  /// The KV that they are expected to need, and the most that they can; see `kv_tokens_of`.
  std::uint64_t expected_tokens = 0;
  std::uint64_t booked_tokens = 0;
  /// Prompts and decodes that are there by now. A decode waits behind its own prompt.
  std::uint32_t tasks = 0;
  /// The KV pages that it has yet to send to decode instances, or its batches' items and results.
  std::uint64_t transfer_bytes = 0;

  /// `sign` is 1 or -1.
  void add(const commitment& part, int sign);
};

/// The length of a ban that follows so many others in a row.
[[nodiscard]] duration ban_after(std::uint32_t streak);

/// Instances of a later standing are used only if there is none of an earlier.
enum class standing : std::uint8_t { good, full, probed, draining_here, unusable };

/// An instance, as one front door's balancer knows it.
struct member {
  instance_record record;
  /// What this node's leases ask of it. They count at once, before any announcement shows them.
  commitment own;
  /// What it has announced of other front doors' work.
  backlog others;
  prefix_memory prefixes;
  double clock = 0;
  measured_pace pace;
  instant last_completion{};
  std::uint32_t failure_streak = 0;
  std::string last_failure;
  instant banned_until{};
  /// Whether it has announced itself since its last failure.
  bool announced = true;
  /// Under `mixed_pool` it may be lent to the mixed list. `moved` is when it last changed lists.
  bool borrowed = false;
  std::uint64_t moved = 0;

  /// `node` is the balancer's own, here and below.
  void update(const instance_record& announcement, std::uint64_t node);
  void fail(const std::string& reason, instant now);

  [[nodiscard]] bool is_banned(instant now) const { return !announced || now < banned_until; }
  [[nodiscard]] standing standing_for(const lease_request& request, std::uint64_t node,
                                      instant now) const;
  /// Its identity, if it is an upstream engine.
  [[nodiscard]] engine_identity engine() const;
  /// The work that all front doors have given it.
  [[nodiscard]] backlog work() const;
  /// A prompt weighs its tokens until it is done, and a reply weighs 1.
  [[nodiscard]] std::uint64_t load() const {
    return own.work.prompt_tokens + own.work.sequences + others.prompt_tokens + others.sequences;
  }
  [[nodiscard]] auto list_order() const {
    return std::tie(record.node_name, record.id, record.instance);
  }
};

} // namespace troupe
