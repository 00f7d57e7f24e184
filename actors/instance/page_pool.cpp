#include "actors/instance/page_pool.hpp"

#include "base/ensure.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace troupe {
namespace {

template <class Value>
void append_bytes(std::string& to, const Value* values, std::size_t count) {
  to.append(reinterpret_cast<const char*>(values), count * sizeof(Value));
}

} // namespace

page_pool::page_pool(std::uint32_t pages, std::uint32_t page_tokens, bool has_pages)
    : capacity_(pages), page_tokens_(page_tokens), has_pages_(has_pages) {}

std::string page_pool::next_key(const page_chain& chain, std::span<const token_id> tokens) const {
  const std::uint64_t before = chain.sealed == 0 ? 0 : pages_[chain.pages[chain.sealed - 1]].prefix;
  std::string key;
  append_bytes(key, &before, 1);
  append_bytes(key, &chain.layers, 1);
  if (chain.sealed == 0) // Each later page names the one before it.
    append_bytes(key, &chain.cache_salt, 1);
  append_bytes(key, &tokens[chain.sealed * page_tokens_], page_tokens_);
  return key;
}

void page_pool::share(page_chain& chain, std::uint32_t cached) {
  if (pages_[cached].users++ == 0) {
    idle_.erase(pages_[cached].idle_entry);
    ++used_;
  }
  if (chain.sealed == chain.pages.size()) {
    chain.pages.push_back(cached);
  } else {
    drop(chain.pages[chain.sealed]);
    chain.pages[chain.sealed] = cached;
  }
  ++chain.sealed;
}

std::uint32_t page_pool::take_cached(page_chain& chain, std::span<const token_id> prefix) {
  while (has_pages_ && (chain.sealed + 1) * page_tokens_ <= prefix.size()) {
    const auto hit = cached_.find(next_key(chain, prefix));
    if (hit == cached_.end())
      break;
    share(chain, hit->second);
  }
  return static_cast<std::uint32_t>(chain.sealed) * page_tokens_;
}

void page_pool::seal(page_chain& chain, std::span<const token_id> computed) {
  while (has_pages_ && (chain.sealed + 1) * page_tokens_ <= computed.size()) {
    const std::uint32_t own = chain.pages[chain.sealed];
    const auto [entry, fresh] = cached_.try_emplace(next_key(chain, computed), own);
    if (!fresh) { // Another sequence made the same values.
      share(chain, entry->second);
      continue;
    }
    pages_[own].prefix = ++last_prefix_;
    pages_[own].key = entry->first;
    ++chain.sealed;
  }
}

std::uint32_t page_pool::allocate() {
  std::uint32_t id = 0;
  if (auto& spare = free_.empty() ? discarded_ : free_; !spare.empty()) {
    id = spare.back();
    spare.pop_back();
  } else if (pages_.size() < capacity_) {
    id = static_cast<std::uint32_t>(pages_.size());
    pages_.emplace_back();
  } else {
    ensure(!idle_.empty(), "a page that is not used is free or idle");
    id = forget_oldest();
  }
  pages_[id] = {.users = 1};
  ++used_;
  return id;
}

std::uint32_t page_pool::forget_oldest() {
  const std::uint32_t id = idle_.front();
  idle_.pop_front();
  cached_.erase(pages_[id].key);
  return id;
}

std::vector<page_range> page_pool::shrink(std::uint64_t pages, std::uint32_t group) {
  const auto touched = static_cast<std::uint32_t>(pages_.size());
  const auto size_of = [&](std::uint32_t index) {
    return std::min(group, touched - index * group);
  };
  const std::uint32_t groups = (touched + group - 1) / group;
  std::vector<std::uint32_t> spare(groups);
  std::vector<bool> in_use(groups);
  for (std::uint32_t id = 0; id < touched; ++id)
    if (pages_[id].users > 0)
      in_use[id / group] = true;
  // Forgetting gains nothing once every group that could be emptied has been.
  auto gainful =
      std::ranges::count_if(idle_, [&](std::uint32_t id) { return !in_use[id / group]; });

  std::set<std::uint32_t> chosen;
  std::uint64_t gained = 0;
  const auto count_free = [&](std::uint32_t id) {
    if (const std::uint32_t index = id / group;
        ++spare[index] == size_of(index) && gained < pages) {
      chosen.insert(index);
      gained += size_of(index);
    }
  };
  for (const std::uint32_t id : discarded_)
    ++spare[id / group];
  std::ranges::for_each(free_, count_free);
  while (gained < pages && gainful > 0) {
    const std::uint32_t id = free_.emplace_back(forget_oldest());
    gainful -= in_use[id / group] ? 0 : 1;
    count_free(id);
  }

  const auto stays = [&](std::uint32_t id) { return !chosen.contains(id / group); };
  const auto leaving = std::ranges::stable_partition(free_, stays);
  discarded_.insert(discarded_.end(), leaving.begin(), leaving.end());
  free_.erase(leaving.begin(), leaving.end());
  // They are taken from the back, so one group fills before the next is touched.
  std::ranges::sort(discarded_, std::greater());
  std::vector<page_range> ranges;
  for (const std::uint32_t index : chosen) {
    if (ranges.empty() || ranges.back().first + ranges.back().count != index * group)
      ranges.push_back({index * group, 0});
    ranges.back().count += size_of(index);
  }
  return ranges;
}

bool page_pool::grow(page_chain& chain, std::size_t tokens, std::size_t spare) {
  const std::size_t held = chain.pages.size() + chain.counted;
  const std::size_t wanted = std::max(held, (tokens + page_tokens_ - 1) / page_tokens_);
  if (wanted - held + spare > capacity_ - used_)
    return false;
  while (has_pages_ && chain.pages.size() < wanted)
    chain.pages.push_back(allocate());
  if (!has_pages_)
    used_ += static_cast<std::uint32_t>(wanted - std::exchange(chain.counted, wanted));
  return true;
}

void page_pool::drop(std::uint32_t id) {
  page& dropped = pages_[id];
  ensure(dropped.users > 0, "a page is released once by each user");
  if (--dropped.users > 0)
    return;
  --used_;
  if (dropped.prefix == 0)
    free_.push_back(id);
  else
    dropped.idle_entry = idle_.insert(idle_.end(), id);
}

void page_pool::release(page_chain& chain) {
  // Last first, so that a prefix outlives the pages that go on from it.
  for (; !chain.pages.empty(); chain.pages.pop_back())
    drop(chain.pages.back());
  chain.sealed = 0;
  used_ -= static_cast<std::uint32_t>(std::exchange(chain.counted, 0));
}

} // namespace troupe
