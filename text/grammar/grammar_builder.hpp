#pragma once

#include "text/grammar/grammar.hpp"

#include <optional>

namespace troupe::shaping {

/// Why something cannot be compiled, worded to follow its name. Whoever knows the name catches it.
struct refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Bounds the time of one compilation. A step is some tens of nanoseconds.
class work_meter {
public:
  void charge(std::size_t steps) {
    used_ += steps;
    if (used_ > limit)
      throw refusal("is too complex: compiling it passed the limit on work");
  }

private:
#ifdef TROUPE_FUZZ // Schemas that run up to the limit would take all of the fuzzer's time.
  static constexpr std::size_t limit = 400'000;
#else
  static constexpr std::size_t limit = 8'000'000;
#endif
  std::size_t used_ = 0;
};

/// A part of a grammar that edges can call. Every edge of `entry` reads.
struct rule {
  node_id entry = exit_node;
  std::uint32_t budget = unlimited;

  auto operator<=>(const rule&) const = default;
};

/// Joins nodes into a grammar. Paths may lead nowhere until `prune` removes them. Throws `refusal`
/// past the limit on size.
class grammar_builder {
public:
  grammar_builder();

  node_id add_node();
  void add(node_id from, const edge& added);

  void skip(node_id from, node_id to) { add(from, {edge_kind::empty, to}); }
  void bytes(node_id from, unsigned low, unsigned high, node_id to) {
    add(from, {edge_kind::bytes, to, low, high});
  }
  void call(node_id from, rule called, node_id to, std::uint32_t needs = 0) {
    add(from, {edge_kind::call, to, called.entry, called.budget, needs});
  }
  void text(node_id from, std::string_view literal, node_id to);
  /// Each adds a path that reads something from `from` on, and returns the new node at its end.
  node_id text(node_id from, std::string_view literal);
  node_id whitespace(node_id from);

  /// Makes a rule for exactly one of `texts`, none of which is empty.
  rule one_of(std::vector<std::string> texts);

  /// Removes the paths that lead nowhere. Returns, for each node, whether it can reach the exit.
  std::vector<bool> prune();
  [[nodiscard]] std::string write() const { return grammar::write(nodes_); }

  work_meter work;

private:
  std::vector<std::vector<edge>> nodes_;
  std::size_t edge_count_ = 0;
  std::optional<rule> whitespace_;
};

} // namespace troupe::shaping
