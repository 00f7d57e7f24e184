#pragma once

#include "messages/links.hpp"
#include "messages/records.hpp"

#include <span>

namespace troupe {

/// What it costs to pass from one of a service's instances to another, by their positions in a
/// list. A pair of nodes that nobody has measured counts as the slowest pair.
class hop_table {
public:
  hop_table() = default;
  hop_table(std::span<const instance_record* const> records, const link_table& links);

  /// Makes the way between the two endless, in both directions.
  void cut(std::size_t one, std::size_t other);
  [[nodiscard]] bool is_cut(std::size_t from, std::size_t to) const;

  /// Half the round trip, and the work of passing a packet on.
  [[nodiscard]] double seconds(std::size_t from, std::size_t to) const {
    return hops_[from * size_ + to].seconds;
  }
  /// The time for which one token's activations take the link.
  [[nodiscard]] double row_seconds(std::size_t from, std::size_t to) const {
    return hops_[from * size_ + to].row_seconds;
  }

private:
  struct hop {
    float seconds = 0;
    float row_seconds = 0;
  };

  std::size_t size_ = 0;
  std::vector<hop> hops_;
};

} // namespace troupe
