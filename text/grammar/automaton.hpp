#pragma once

#include "base/token.hpp"
#include "text/grammar/grammar.hpp"

#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include <array>
#include <deque>
#include <unordered_map>

namespace troupe::shaping {

/// Follows a grammar as a deterministic automaton, whose states are made when they are first met.
/// Choices that overlap share the rules that they call, so a state does not grow with the depth.
class automaton {
public:
  using state = std::uint32_t;
  static constexpr state dead = 0;

  /// Throws std::runtime_error unless `written` is a grammar.
  explicit automaton(std::string_view written);

  /// Lets the calls that follow do a bounded amount of work together, after which they throw
  /// std::runtime_error.
  void renew_allowance();

  state start(bool after_optional_space);
  /// The state that accepts, and allows nothing more.
  state ended();

  /// Follows a byte and remembers the answer, at a kilobyte for each state.
  state after_byte(state from, std::uint8_t byte) {
    const state* row = states_[from].row;
    return row != nullptr && row[byte] != unknown ? row[byte] : learn(from, byte);
  }
  /// Follows a token. `bytes` is empty for a token that is not text.
  state after_token(state from, token_id token, std::string_view bytes);

  [[nodiscard]] bool accepts(state at) const;
  /// The tokens that the grammar allows here by their id.
  [[nodiscard]] std::vector<token_id> named_tokens(state at) const;

  /// Forgets all other states, and gives these their new numbers.
  void keep_only(std::span<state* const> kept);
  [[nodiscard]] std::size_t memory() const { return grammar_.memory() + memory_; }

private:
  static constexpr state unknown = UINT32_MAX;

  /// A position within a rule.
  struct item {
    node_id node;
    std::uint32_t budget;
    /// The items to go on with when the rule ends; none at the top.
    state callers;

    auto operator<=>(const item&) const = default;
    friend std::size_t hash_value(const item& hashed) {
      return boost::hash_value(std::tie(hashed.node, hashed.budget, hashed.callers));
    }
  };
  /// A sorted list of items.
  using item_set = std::vector<item>;

  struct state_data {
    const item_set* items;
    state* row = nullptr;
  };

  struct outcome {
    state next;
    /// The neighbouring bytes that lead there for the same reason.
    unsigned first;
    unsigned last;
  };

  void charge(std::size_t steps);
  /// Sorts `items`, and returns their state.
  state intern(item_set& items);
  /// Adds where `by` takes `from` to `to`, if the edge is open.
  static bool follow(const item& from, const edge& by, item_set& to);
  /// The state of the items in `open_`, with all that they reach without reading.
  state settle();
  outcome read(state from, std::uint8_t byte);
  state learn(state from, std::uint8_t byte);
  void clear();

  grammar grammar_;
  std::unordered_map<item_set, state, boost::hash<item_set>> ids_;
  std::vector<state_data> states_;
  std::deque<std::array<state, 256>> rows_;
  std::size_t memory_ = 0;
  std::size_t allowance_ = 0;

  // Room to work in.
  item_set open_;
  item_set settled_;
  item_set callers_;
  std::vector<std::pair<item, item>> calls_;
  boost::unordered_flat_set<item> seen_;
};

} // namespace troupe::shaping
