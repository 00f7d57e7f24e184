#pragma once

#include "messages/steps.hpp"

#include <list>
#include <span>
#include <string>
#include <unordered_map>

namespace troupe {

/// One sequence's pages, in order.
struct page_chain {
  layer_range layers;
  /// Chains with different salts share no page.
  std::uint64_t cache_salt = 0;
  std::vector<std::uint32_t> pages;
  /// The leading pages that are full and in the prefix cache.
  std::size_t sealed = 0;
  /// The number of its pages, in a pool that only counts them.
  std::size_t counted = 0;
};

/// Hands out KV pages. A full page can be shared by every sequence with the same prefix, and stays
/// findable after its last user until the space is needed.
class page_pool {
public:
  page_pool(std::uint32_t pages, std::uint32_t page_tokens, bool has_pages);

  /// Extends the chain's sealed part with cached pages of `prefix`, in place of any that it has.
  /// Returns the tokens that the sealed part now covers.
  std::uint32_t take_cached(page_chain& chain, std::span<const token_id> prefix);

  /// Makes room for `tokens`, provided that `spare` pages then remain; otherwise changes nothing.
  [[nodiscard]] bool grow(page_chain& chain, std::size_t tokens, std::size_t spare = 0);

  /// Enters the full pages of `computed` in the prefix cache.
  void seal(page_chain& chain, std::span<const token_id> computed);

  void release(page_chain& chain);

  /// Chooses at least `pages` pages, if it can, whose memory may be discarded: whole groups of
  /// `group` neighbours that no chain uses. Cached pages are forgotten for it, the oldest first.
  /// The pool's capacity stays, as a discarded page is handed out again when no other is free.
  std::vector<page_range> shrink(std::uint64_t pages, std::uint32_t group);

  /// The number of pages in use, apart from those that only the prefix cache holds.
  [[nodiscard]] std::uint32_t used() const { return used_; }

private:
  struct page {
    std::uint32_t users = 0;
    /// Names the whole prefix that ends with this page, and is never reused; 0 unless cached.
    std::uint64_t prefix = 0;
    std::string key;
    std::list<std::uint32_t>::iterator idle_entry;
  };

  /// The key of the page after the sealed ones: the prefix before it, and its very tokens. So a hit
  /// is exact, with no hash to collide.
  [[nodiscard]] std::string next_key(const page_chain& chain,
                                     std::span<const token_id> tokens) const;
  void share(page_chain& chain, std::uint32_t cached);
  std::uint32_t allocate();
  /// Takes the least recently used page out of the prefix cache.
  std::uint32_t forget_oldest();
  void drop(std::uint32_t id);

  std::uint32_t capacity_;
  std::uint32_t page_tokens_;
  bool has_pages_;
  std::uint32_t used_ = 0;
  std::uint64_t last_prefix_ = 0;
  /// The table grows as pages are first needed, so that memory is touched from the bottom up.
  std::vector<page> pages_;
  std::vector<std::uint32_t> free_;
  /// Free pages that have no memory behind them.
  std::vector<std::uint32_t> discarded_;
  /// Cached pages with no user, least recently used first.
  std::list<std::uint32_t> idle_;
  std::unordered_map<std::string, std::uint32_t> cached_;
};

} // namespace troupe
