#include "actors/instance/page_tally.hpp"

#include <algorithm>

namespace troupe {

std::size_t page_tally::counted_blocks(const page_chain& chain) const {
  const auto is_counted = [this](const cached_block* block) { return blocks_.contains(block); };
  return std::ranges::partition_point(chain.blocks, is_counted) - chain.blocks.begin();
}

std::uint64_t page_tally::beyond(const page_chain& chain) const {
  const bool reads_state = chain.source != nullptr && !sources_.contains(chain.source);
  return chain.pages.size() - counted_blocks(chain) * groups_.full_pages + chain.allowance +
         (reads_state ? groups_.state_pages : 0);
}

std::uint64_t page_tally::add(const page_chain& chain) {
  const std::uint64_t pages = beyond(chain);
  for (std::size_t index = counted_blocks(chain);
       index < chain.blocks.size() && chain.blocks[index]->users > 1; ++index)
    blocks_.insert(chain.blocks[index]);
  if (chain.source != nullptr)
    sources_.insert(chain.source);
  return pages;
}

} // namespace troupe
