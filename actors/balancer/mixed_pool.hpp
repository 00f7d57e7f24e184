#pragma once

#include "actors/balancer/member.hpp"

namespace troupe {

/// Splitwise's rule: prompts go to a prefill list and decodes to a decode list. When one list is
/// overloaded or empty, it borrows an instance from the other, into a mixed list that takes both.
class mixed_pool {
public:
  explicit mixed_pool(std::uint32_t prefill_queue_tokens)
      : prefill_queue_tokens_(prefill_queue_tokens) {}

  /// The two may be the same.
  struct sides {
    member* prefill = nullptr;
    member* decode = nullptr;
  };

  /// `candidates` are whole generators, and at least one.
  sides choose(const std::vector<member*>& candidates, const lease_request& request);
  /// Sends it back to its own list if it is borrowed and has no request left.
  void return_if_idle(member& lent);

private:
  [[nodiscard]] member* prefill_side(const std::vector<member*>& candidates,
                                     const lease_request& request) const;
  member* borrow(member* lent);

  std::uint32_t prefill_queue_tokens_;
  std::uint64_t moves_ = 0;
};

} // namespace troupe
