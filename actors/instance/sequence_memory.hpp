#pragma once

#include "actors/instance/snapshot_store.hpp"

namespace troupe {

/// Whether an engine's sequences can resume only from a snapshot.
[[nodiscard]] inline bool needs_snapshots(const engine_limits& limits) {
  return limits.has_pages && limits.groups.window_pages + limits.groups.state_pages > 0;
}

/// One sequence's share of an instance's memory. Only `sequence_memory` changes it, but for its
/// plan.
struct page_chain {
  cache_scope scope;
  /// The tokens that its memory holds, after which its next step begins.
  std::uint32_t position = 0;
  /// Its leading blocks that are in the prefix cache.
  std::vector<cached_block*> blocks;
  /// The full layers' pages, which begin with those of `blocks`.
  std::vector<std::uint32_t> pages;
  /// The pages that are set aside for it by number: room for its window and its state, and in a
  /// pool that only counts pages, its full ones too.
  std::uint64_t allowance = 0;

  /// The window's pages, block by block. Those before `own_window_block` are the prefix cache's.
  std::vector<std::uint32_t> window_pages;
  std::uint32_t first_window_block = 0;
  std::uint32_t own_window_block = 0;

  /// Its own state, which its steps write. If it has a `source`, its next step reads that instead.
  std::vector<std::uint32_t> state;
  snapshot* source = nullptr;
  /// Whether `state` is the state at `position`, and no step is changing it.
  bool settled = false;

  /// The calls of `match` to skip, after one that searched far and found nothing.
  std::uint32_t matches_to_skip = 0;

  snapshot_plan plan;
  /// The block of the last snapshot that it took or resumed from, and whether it took it.
  cached_block* latest = nullptr;
  bool took_latest = false;
  /// Whether it resumed from the end of an earlier reply.
  bool kept_reply = false;
  /// Whether the snapshots of its chat's earlier turns have been told of this one.
  bool has_superseded = false;
};

/// The memory of an instance's sequences: the full pages, windows and states of `page_groups`, all
/// from one pool, and what stays cached of them.
///
/// Full pages are handed out when they are reserved. A window and a state are reserved as a number,
/// enough for any step, and get their pages as steps need them. So a step never lacks memory.
class sequence_memory {
public:
  /// The limits must outlive it.
  explicit sequence_memory(const engine_limits& limits)
      : limits_(limits), pool_(limits.pages), cache_(pool_), snapshots_(limits, pool_, cache_) {}
  sequence_memory(const sequence_memory&) = delete;
  sequence_memory& operator=(const sequence_memory&) = delete;
  ~sequence_memory() = default;

  /// Moves the chain on to the furthest place in `prefix` that the cache lets it resume from.
  /// Returns its position.
  std::uint32_t match(page_chain& chain, std::span<const token_id> prefix);
  /// The length of the longest start of `tokens` that the cache knows, with or without a snapshot.
  [[nodiscard]] std::uint32_t known_prefix(const page_chain& chain,
                                           std::span<const token_id> tokens);
  /// The positions, rising from 0, to which a chain that needs snapshots could `rewind`.
  [[nodiscard]] std::vector<std::uint32_t> resume_points(const page_chain& chain);
  /// Moves a chain that has run no step back to `position`, if it can still resume from there.
  [[nodiscard]] bool rewind(page_chain& chain, std::uint32_t position);

  /// Makes room for `tokens`, of which a step takes up to `step_tokens`, provided that `spare`
  /// blocks then remain. Otherwise it changes nothing.
  [[nodiscard]] bool reserve(page_chain& chain, std::size_t tokens, std::uint32_t step_tokens,
                             std::size_t spare = 0);
  /// The pages that `reserve` would add to those of a chain that has reserved none.
  [[nodiscard]] std::uint64_t lacking(const page_chain& chain, std::size_t tokens,
                                      std::uint32_t step_tokens) const {
    return lacking_full_pages(chain, tokens) + allowance_for(tokens, step_tokens);
  }
  /// The pages of one spare block.
  [[nodiscard]] std::uint64_t block_pages() const {
    return limits_.groups.full_pages + limits_.groups.window_pages;
  }
  /// The most tokens that the chain's next step may take, and not pass a planned snapshot.
  [[nodiscard]] std::uint32_t longest_step(const page_chain& chain) const;
  /// Gives the pages to an entry that has its tokens.
  void prepare(page_chain& chain, step_entry& entry);
  /// Takes note that the chain's memory now holds these tokens, and caches their whole blocks.
  void commit(page_chain& chain, std::span<const token_id> computed);
  void release(page_chain& chain);

  /// The pages that hold a chain's first `tokens`, in the order of a transfer: its full pages, its
  /// window and its state. A chain that is to receive them gets those that it lacks.
  [[nodiscard]] std::vector<std::uint32_t> export_pages(page_chain& chain, std::uint32_t tokens);
  /// Takes the cached full pages of `prefix`, for a chain whose window and state are to be sent.
  void match_full_pages(page_chain& chain, std::span<const token_id> prefix);

  /// Chooses pages whose memory may be discarded, as `page_pool::shrink` does.
  std::vector<page_range> shrink(std::uint64_t pages, std::uint32_t group);

  /// The number of pages that sequences have reserved. What only the cache holds does not count.
  [[nodiscard]] std::uint64_t used() const {
    return reserved_ + cache_.used() * limits_.groups.full_pages;
  }

private:
  [[nodiscard]] std::uint32_t blocks_of(std::size_t tokens) const {
    return static_cast<std::uint32_t>((tokens + limits_.page_tokens - 1) / limits_.page_tokens);
  }
  [[nodiscard]] bool has_room(std::uint64_t pages) const { return used() + pages <= limits_.pages; }
  [[nodiscard]] std::size_t lacking_full_pages(const page_chain& chain, std::size_t tokens) const;
  [[nodiscard]] std::uint64_t allowance_for(std::size_t tokens, std::uint32_t step_tokens) const;
  std::uint32_t allocate();
  bool forget_one();

  [[nodiscard]] cached_block* find_after(const cached_block* parent, const page_chain& chain,
                                         std::span<const token_id> tokens);
  void append(page_chain& chain, cached_block& used);

  [[nodiscard]] bool can_resume(const cached_block& block, std::uint32_t window_run);
  void resume(page_chain& chain, std::uint32_t depth);
  void start_reading(page_chain& chain, snapshot& source);
  void stop_reading(page_chain& chain);

  void fill_window_and_state(page_chain& chain, std::uint32_t tokens);
  void share_window(page_chain& chain);
  void slide_window(page_chain& chain, std::uint32_t first_block);

  void take_snapshot(page_chain& chain, std::uint32_t depth, bool goes_on);
  void roll(page_chain& chain, cached_block* next);

  const engine_limits& limits_;
  page_pool pool_;
  prefix_cache cache_;
  snapshot_store snapshots_;
  /// The chains' allowances, their full pages that are not yet cached, and the states being read.
  std::uint64_t reserved_ = 0;
};

} // namespace troupe
