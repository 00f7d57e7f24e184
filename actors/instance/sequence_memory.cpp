#include "actors/instance/sequence_memory.hpp"

#include "base/ensure.hpp"

#include <utility>

namespace troupe {
namespace {

/// Without full layers a cached block has no page, so the pool does not bound their number.
constexpr std::size_t most_pageless_blocks = 1 << 16;
/// On average, a prompt's step searches the cache for no more than this many steps' tokens in vain.
constexpr std::uint32_t steps_searched = 32;

cached_block* last_block(const page_chain& chain) {
  return chain.blocks.empty() ? nullptr : chain.blocks.back();
}

/// The block that the next turn of the chain's chat must pass, for a snapshot at `taken`.
const cached_block* turn_block(const page_chain& chain, const cached_block& taken) {
  const std::uint32_t turn = chain.plan.turn;
  return turn > 0 && turn < taken.depth ? chain.blocks[turn - 1] : &taken;
}

/// Counts the blocks in a row, up to `block`, that have their window pages.
std::uint32_t extend_run(std::uint32_t run, const cached_block& block) {
  return block.window_pages.empty() ? 0 : run + 1;
}

} // namespace

/// An idle block leads to no snapshot, so where those are needed it is of the least use.
bool sequence_memory::forget_one() {
  return cache_.forget_idle() || snapshots_.forget_least();
}

std::uint32_t sequence_memory::allocate() {
  while (pool_.spare() == 0 && forget_one()) {
  }
  return pool_.take();
}

cached_block* sequence_memory::find_after(const cached_block* parent, const page_chain& chain,
                                          std::span<const token_id> tokens) {
  const std::size_t first = parent == nullptr ? 0 : parent->depth * limits_.page_tokens;
  if (!limits_.has_pages || first + limits_.page_tokens > tokens.size())
    return nullptr;
  return cache_.find(parent, chain.scope, tokens.subspan(first, limits_.page_tokens));
}

/// The block's page takes the place of any that the chain has for it.
void sequence_memory::append(page_chain& chain, cached_block& used) {
  const std::size_t index = chain.blocks.size();
  chain.blocks.push_back(&used);
  if (!used.page)
    return;
  if (index == chain.pages.size()) {
    chain.pages.push_back(*used.page);
    return;
  }
  --reserved_;
  if (const std::uint32_t own = std::exchange(chain.pages[index], *used.page); own != *used.page)
    pool_.give_back(own);
}

void sequence_memory::match_full_pages(page_chain& chain, std::span<const token_id> prefix) {
  while (cached_block* hit = find_after(last_block(chain), chain, prefix)) {
    cache_.use(*hit);
    append(chain, *hit);
  }
}

bool sequence_memory::can_resume(const cached_block& block, std::uint32_t window_run) {
  const page_groups& groups = limits_.groups;
  if (groups.state_pages == 0)
    return window_run >= block.depth - window_start(limits_, block.depth * limits_.page_tokens);
  const snapshot* found = snapshots_.at(&block);
  return found != nullptr && (found->readers > 0 || has_room(groups.state_pages));
}

std::uint32_t sequence_memory::match(page_chain& chain, std::span<const token_id> prefix) {
  if (!needs_snapshots(limits_)) {
    match_full_pages(chain, prefix);
    return chain.position =
               std::max(chain.position,
                        static_cast<std::uint32_t>(chain.blocks.size()) * limits_.page_tokens);
  }
  if (chain.matches_to_skip > 0) {
    --chain.matches_to_skip;
    return chain.position;
  }
  std::size_t best = 0;
  std::uint32_t in_vain = 0;
  std::uint32_t run = chain.own_window_block - chain.first_window_block;
  for (const cached_block* hit = last_block(chain);
       (hit = find_after(hit, chain, prefix)) != nullptr;) {
    run = extend_run(run, *hit);
    best = can_resume(*hit, run) ? hit->depth : best;
    in_vain = best == hit->depth ? 0 : in_vain + limits_.page_tokens;
  }
  chain.matches_to_skip = in_vain / steps_searched / limits_.batch_tokens;
  if (best > 0) {
    match_full_pages(chain, prefix.first(best * limits_.page_tokens));
    resume(chain, static_cast<std::uint32_t>(best));
  }
  return chain.position;
}

std::uint32_t sequence_memory::known_prefix(const page_chain& chain,
                                            std::span<const token_id> tokens) {
  const cached_block* last = last_block(chain);
  while (const cached_block* hit = find_after(last, chain, tokens))
    last = hit;
  return last == nullptr ? 0 : last->depth * limits_.page_tokens;
}

std::vector<std::uint32_t> sequence_memory::resume_points(const page_chain& chain) {
  std::vector<std::uint32_t> points{0};
  std::uint32_t run = 0;
  for (const cached_block* block : chain.blocks) {
    run = extend_run(run, *block);
    if (can_resume(*block, run))
      points.push_back(block->depth * limits_.page_tokens);
  }
  return points;
}

/// Its later blocks stay, and its steps write their full pages with the values that they have.
bool sequence_memory::rewind(page_chain& chain, std::uint32_t position) {
  if (position >= chain.position)
    return position == chain.position;
  if (needs_snapshots(limits_)) {
    stop_reading(chain);
    if (!std::ranges::binary_search(resume_points(chain), position))
      return false;
    chain.latest = nullptr;
    resume(chain, position / limits_.page_tokens);
  }
  chain.position = position;
  return true;
}

/// Gives the chain the window and the state at the end of its first `depth` blocks.
void sequence_memory::resume(page_chain& chain, std::uint32_t depth) {
  chain.position = depth * limits_.page_tokens;
  if (limits_.groups.window_pages > 0) {
    const std::uint32_t first = window_start(limits_, chain.position);
    std::vector<std::uint32_t> pages;
    for (cached_block* seen : std::span(chain.blocks).subspan(first, depth - first)) {
      ++seen->window_users;
      pages.insert(pages.end(), seen->window_pages.begin(), seen->window_pages.end());
    }
    slide_window(chain, std::numeric_limits<std::uint32_t>::max());
    chain.window_pages = std::move(pages);
    chain.first_window_block = first;
    chain.own_window_block = depth;
  }
  stop_reading(chain);
  chain.settled = false;
  snapshot* found = depth == 0 ? nullptr : snapshots_.at(chain.blocks[depth - 1]);
  if (found == nullptr)
    return;
  if (limits_.groups.state_pages > 0)
    start_reading(chain, *found);
  if (found->turn_block != nullptr && found->turn_block != found->block)
    chain.kept_reply = true;
  found->begins_round = false;
  // Either shows that more than one chat goes on from it. Following a running prompt does not.
  if (found->kind == snapshot_kind::superseded ||
      (found->kind == snapshot_kind::interval && found->block->users == 1))
    snapshots_.promote(*found, snapshot_kind::shared, nullptr);
  snapshots_.refresh({&found->block, 1});
  roll(chain, found->block);
  chain.took_latest = false;
}

void sequence_memory::start_reading(page_chain& chain, snapshot& source) {
  chain.source = &source;
  if (source.readers++ == 0)
    reserved_ += limits_.groups.state_pages;
}

void sequence_memory::stop_reading(page_chain& chain) {
  if (snapshot* source = std::exchange(chain.source, nullptr);
      source != nullptr && --source->readers == 0)
    reserved_ -= limits_.groups.state_pages;
}

std::size_t sequence_memory::lacking_full_pages(const page_chain& chain, std::size_t tokens) const {
  const std::size_t full = std::size_t{blocks_of(tokens)} * limits_.groups.full_pages;
  return limits_.has_pages ? full - std::min(full, chain.pages.size()) : 0;
}

std::uint64_t sequence_memory::allowance_for(std::size_t tokens, std::uint32_t step_tokens) const {
  const page_groups& groups = limits_.groups;
  const page_groups window{0, groups.window_pages, groups.window};
  return (limits_.has_pages ? 0 : std::uint64_t{blocks_of(tokens)} * groups.full_pages) +
         groups.state_pages +
         (groups.window_pages == 0 ? 0
                                   : window.pages_for(tokens, step_tokens, limits_.page_tokens));
}

bool sequence_memory::reserve(page_chain& chain, std::size_t tokens, std::uint32_t step_tokens,
                              std::size_t spare) {
  const std::size_t full = lacking_full_pages(chain, tokens);
  const std::uint64_t allowance = allowance_for(tokens, step_tokens);
  if (used() + full + allowance + spare * block_pages() > limits_.pages + chain.allowance)
    return false;
  reserved_ = reserved_ + full + allowance - std::exchange(chain.allowance, allowance);
  for (std::size_t left = full; left > 0; --left)
    chain.pages.push_back(allocate());
  return true;
}

/// A window needs no cut: all that a step sees is still there when it ends.
std::uint32_t sequence_memory::longest_step(const page_chain& chain) const {
  if (limits_.groups.state_pages == 0)
    return limits_.batch_tokens;
  const std::uint64_t place = chain.plan.next_after(chain.position / limits_.page_tokens);
  return static_cast<std::uint32_t>(
      std::min<std::uint64_t>(place * limits_.page_tokens - chain.position, limits_.batch_tokens));
}

void sequence_memory::fill_window_and_state(page_chain& chain, std::uint32_t tokens) {
  const page_groups& groups = limits_.groups;
  const std::size_t window_blocks = blocks_of(tokens) - chain.first_window_block;
  while (chain.window_pages.size() < window_blocks * groups.window_pages)
    chain.window_pages.push_back(allocate());
  while (chain.state.size() < groups.state_pages)
    chain.state.push_back(allocate());
}

/// A state becomes a snapshot only now, when every sequence of the step has what it needs. The
/// second copy is then held for this one step, so it costs no sequence its place.
void sequence_memory::prepare(page_chain& chain, step_entry& entry) {
  entry.pages = chain.pages;
  if (!needs_snapshots(limits_))
    return;
  if (std::exchange(chain.settled, false) && chain.position % limits_.page_tokens == 0)
    take_snapshot(chain, chain.position / limits_.page_tokens, true);
  fill_window_and_state(chain, chain.position + static_cast<std::uint32_t>(entry.tokens.size()));
  ensure(chain.window_pages.size() + chain.state.size() <= chain.allowance,
         "a step's window and state were reserved");
  entry.window_pages = chain.window_pages;
  entry.first_window_block = chain.first_window_block;
  entry.state_before = chain.source != nullptr ? chain.source->state : chain.state;
  entry.state_after = chain.state;
}

void sequence_memory::commit(page_chain& chain, std::span<const token_id> computed) {
  const std::uint32_t size = limits_.page_tokens;
  const std::uint32_t before =
      std::exchange(chain.position, static_cast<std::uint32_t>(computed.size()));
  for (std::size_t index = chain.blocks.size();
       limits_.has_pages && (index + 1) * size <= computed.size(); ++index)
    append(chain,
           cache_.add(last_block(chain), chain.scope, computed.subspan(index * size, size),
                      chain.pages.empty() ? std::nullopt : std::optional(chain.pages[index])));
  if (!needs_snapshots(limits_))
    return;
  stop_reading(chain);
  share_window(chain);
  chain.settled = limits_.groups.state_pages > 0 && chain.position > 0;
  const std::uint32_t last = chain.position / size;
  for (std::uint32_t depth = before / size; !chain.settled && depth < last;) {
    depth = std::min(chain.plan.next_after(depth), last);
    // A window that was sent here reaches no further back than it must.
    if (window_start(limits_, depth * size) >= chain.first_window_block)
      take_snapshot(chain, depth, true);
  }
  if (limits_.groups.window_pages > 0)
    slide_window(chain, window_start(limits_, chain.position));
}

/// Enters the window's whole blocks in the cache, or takes the same values from there.
void sequence_memory::share_window(page_chain& chain) {
  const std::size_t count = limits_.groups.window_pages;
  for (; count > 0 && chain.own_window_block < chain.position / limits_.page_tokens;
       ++chain.own_window_block) {
    cached_block& block = *chain.blocks[chain.own_window_block];
    const auto own =
        std::span(chain.window_pages)
            .subspan((chain.own_window_block - chain.first_window_block) * count, count);
    ++block.window_users;
    std::vector<std::uint32_t> made(own.begin(), own.end());
    if (block.window_pages.empty()) {
      block.window_pages = std::move(made);
    } else {
      pool_.give_back(made);
      std::ranges::copy(block.window_pages, own.begin());
    }
  }
}

/// Lets go of the window's blocks before `first_block`.
void sequence_memory::slide_window(page_chain& chain, std::uint32_t first_block) {
  const std::size_t count = limits_.groups.window_pages;
  auto kept = chain.window_pages.begin();
  for (; chain.first_window_block < first_block && kept != chain.window_pages.end();
       ++chain.first_window_block) {
    const auto gone = std::exchange(kept, kept + static_cast<std::ptrdiff_t>(count));
    if (chain.first_window_block < chain.own_window_block) {
      cached_block& block = *chain.blocks[chain.first_window_block];
      --block.window_users;
      cache_.trim_window(block);
    } else {
      std::for_each(gone, kept, [this](std::uint32_t page) { pool_.give_back(page); });
    }
  }
  chain.window_pages.erase(chain.window_pages.begin(), kept);
}

/// The chain's own state becomes the snapshot's. If it `goes_on`, it needs room for another.
void sequence_memory::take_snapshot(page_chain& chain, std::uint32_t depth, bool goes_on) {
  cached_block& block = *chain.blocks[depth - 1];
  const snapshot_kind kind = chain.plan.kind_at(depth);
  if (chain.plan.turn > 0 && depth > chain.plan.turn) // Its turn does not age during its reply.
    snapshots_.refresh({&chain.blocks[chain.plan.turn - 1], 1});
  snapshot* taken = snapshots_.at(&block);
  const bool needs_state = taken == nullptr && goes_on && limits_.groups.state_pages > 0;
  if (needs_state && !has_room(limits_.groups.state_pages))
    return;
  if (chain.plan.turn > 0 && depth >= chain.plan.turn && !std::exchange(chain.has_superseded, true))
    snapshots_.supersede(std::span(chain.blocks).first(chain.plan.turn - 1), chain.kept_reply);
  roll(chain, &block);
  chain.took_latest = true;
  if (needs_state && !snapshots_.make_room(block, kind))
    return;
  if (taken == nullptr)
    taken = &snapshots_.add(block, std::exchange(chain.state, {}));
  if (needs_state)
    start_reading(chain, *taken);
  snapshots_.promote(*taken, kind, &block);
}

/// Forgets the chain's last snapshot, if it was only kept until the next.
void sequence_memory::roll(page_chain& chain, cached_block* next) {
  snapshot* last = snapshots_.at(std::exchange(chain.latest, next));
  if (last != nullptr && last->block != next && last->kind == snapshot_kind::rolling &&
      last->readers == 0)
    snapshots_.forget(*last);
}

void sequence_memory::release(page_chain& chain) {
  stop_reading(chain);
  if (chain.settled && chain.position % limits_.page_tokens == 0)
    take_snapshot(chain, chain.position / limits_.page_tokens, false);
  if (chain.took_latest) {
    if (snapshot* last = snapshots_.at(chain.latest))
      snapshots_.promote(*last, snapshot_kind::turn, turn_block(chain, *chain.latest));
    snapshots_.refresh(chain.blocks);
  }
  slide_window(chain, std::numeric_limits<std::uint32_t>::max());
  pool_.give_back(chain.state);
  for (; chain.pages.size() > chain.blocks.size(); chain.pages.pop_back()) {
    pool_.give_back(chain.pages.back());
    --reserved_;
  }
  for (; !chain.blocks.empty(); chain.blocks.pop_back())
    cache_.leave(*chain.blocks.back());
  reserved_ -= chain.allowance;
  chain = {chain.scope};
  while (limits_.groups.full_pages == 0 && cache_.unused() > most_pageless_blocks && forget_one()) {
  }
}

std::vector<std::uint32_t> sequence_memory::export_pages(page_chain& chain, std::uint32_t tokens) {
  if (!limits_.has_pages)
    return {};
  if (chain.position == 0 && limits_.groups.window_pages > 0)
    chain.own_window_block = chain.first_window_block = window_start(limits_, tokens);
  fill_window_and_state(chain, tokens);
  const std::size_t full = std::size_t{blocks_of(tokens)} * limits_.groups.full_pages;
  std::vector<std::uint32_t> pages(chain.pages.data(), chain.pages.data() + full);
  pages.insert(pages.end(), chain.window_pages.begin(), chain.window_pages.end());
  pages.insert(pages.end(), chain.state.begin(), chain.state.end());
  return pages;
}

std::vector<page_range> sequence_memory::shrink(std::uint64_t pages, std::uint32_t group) {
  std::vector<std::uint32_t> cached = cache_.unused_pages();
  snapshots_.list_unused_pages(cached);
  return pool_.shrink(pages, group, cached, [this] { return forget_one(); });
}

} // namespace troupe
