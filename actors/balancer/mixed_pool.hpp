#pragma once

#include "actors/balancer/member.hpp"

#include <functional>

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

  /// Whether the link between two instances will do for a transfer.
  using link_test = std::function<bool(const member& sender, const member& receiver)>;

  /// `candidates` are whole generators, and at least one. There are no sides if a decode instance
  /// has room but its link will not do, so that the roles mean nothing for this request.
  std::optional<sides> choose(const std::vector<member*>& candidates, const lease_request& request,
                              const link_test& can_send);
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
