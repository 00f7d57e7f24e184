#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::shaping {

using node_id = std::uint32_t;

/// The node that ends a rule, or the reply if no rule was called.
inline constexpr node_id exit_node = 0;
inline constexpr node_id start_node = 1;
/// The start for a decoder that drops a leading space.
inline constexpr node_id spaced_start_node = 2;

/// A budget that spending does not lower.
inline constexpr std::uint32_t unlimited = UINT32_MAX;

/// The limit on a grammar's nodes, and on its edges.
inline constexpr std::uint32_t grammar_size_limit = 1U << 18;

enum class edge_kind : std::uint8_t {
  empty,
  /// Reads a byte from `first` to `second`.
  bytes,
  /// Reads the token `first`.
  token,
  /// Runs the rule that starts at node `first`, with the budget `second`. Only the edges that read
  /// are followed from there, so no rule is left or calls another before it has read.
  call,
};

struct edge {
  edge_kind kind = edge_kind::empty;
  node_id to = exit_node;
  std::uint32_t first = 0;
  std::uint32_t second = 0;
  /// If not 0, the edge is open only while the rule has this much budget, and it spends one.
  /// Budgets count characters and items, so that a large maximum takes no room.
  std::uint32_t needs = 0;
};

/// A network of rules that call each other. Every path through it can reach the exit.
class grammar {
public:
  /// Throws std::runtime_error unless `written` is well formed.
  explicit grammar(std::string_view written);

  /// Writes a grammar, given each node's edges.
  static std::string write(const std::vector<std::vector<edge>>& nodes);

  [[nodiscard]] std::span<const edge> edges_of(node_id node) const {
    return {edges_.data() + starts_[node], edges_.data() + starts_[node + 1]};
  }
  [[nodiscard]] std::size_t memory() const {
    return edges_.capacity() * sizeof(edge) + starts_.capacity() * sizeof(std::uint32_t);
  }

private:
  std::vector<std::uint32_t> starts_{0};
  std::vector<edge> edges_;
};

} // namespace troupe::shaping
