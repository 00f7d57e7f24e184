#pragma once

#include "actors/instance/sequence_memory.hpp"

#include <unordered_set>

namespace troupe {

/// Counts the pages that some chains would hold if there were no others. What they share counts
/// once, so all of an instance's chains come to `sequence_memory::used`.
class page_tally {
public:
  explicit page_tally(const page_groups& groups) : groups_(groups) {}

  /// The pages that the chain has beyond those of the chains added so far.
  [[nodiscard]] std::uint64_t beyond(const page_chain& chain) const;
  /// Adds the chain, and returns what `beyond` would have.
  std::uint64_t add(const page_chain& chain);

private:
  /// The number of the chain's leading blocks that have been counted.
  [[nodiscard]] std::size_t counted_blocks(const page_chain& chain) const;

  page_groups groups_;
  /// Only blocks with several users are listed, since no other can come twice.
  std::unordered_set<const cached_block*> blocks_;
  std::unordered_set<const snapshot*> sources_;
};

} // namespace troupe
