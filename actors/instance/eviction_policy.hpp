#pragma once

#include "actors/instance/place_loans.hpp"
#include "actors/instance/share_table.hpp"

#include <optional>
#include <span>
#include <vector>

namespace troupe {

/// Chooses the jobs that give up their places and pages for another. Each choice takes time in
/// proportion to the jobs that have pages, however many wait.
///
/// Evictions are bounded, and the request with the lowest turn always gets on. A place moves only
/// to even the shares out. An evicted sequence takes others' pages only if its request has none.
/// And a request's last sequence gives way to a later turn only once.
class eviction_policy {
public:
  /// A sequence is short beside one that is this many times its size.
  static constexpr std::uint32_t short_ratio = 8;

  /// The jobs to evict, after which the waiting one fits. Nothing, if it may not evict enough.
  using choice = std::optional<std::vector<job*>>;

  /// The arguments must outlive it.
  eviction_policy(const engine_limits& limits, const sequence_memory& memory,
                  const share_table& shares, const place_loans& loans)
      : limits_(limits), memory_(memory), shares_(shares), loans_(loans) {}

  /// The running job to evict when one of them needs a page that the pool lacks.
  [[nodiscard]] job& for_growth() const;

  /// The job whose place a waiting one may take, because its request has two more; or null.
  [[nodiscard]] job* place_for(const job& newcomer) const;
  /// Makes room for a waiting job's `tokens` at the cost of requests that have more than its own
  /// would. `displaced` is the job whose place it takes, if it needs one. Here and below, the
  /// waiting job has matched the prefix cache.
  [[nodiscard]] choice for_share(const job& newcomer, std::uint32_t tokens, job* displaced) const;

  /// Whether any request with a later turn than the job's has pages.
  [[nodiscard]] bool is_overtaken(const job& waiting) const;
  /// Makes room for a waiting job at the cost of those requests.
  [[nodiscard]] choice for_turn(const job& waiting) const;

private:
  /// Keeps all of `safe`, and as many of `exposed` as fit, in their order.
  [[nodiscard]] choice make_room(const job& waiting, std::uint32_t tokens,
                                 std::span<job* const> safe, std::span<job* const> exposed) const;

  const engine_limits& limits_;
  const sequence_memory& memory_;
  const share_table& shares_;
  const place_loans& loans_;
};

} // namespace troupe
