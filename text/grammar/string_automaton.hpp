#pragma once

#include "text/grammar/pattern_syntax.hpp"

namespace troupe::shaping {

/// What a string must be, but for its greatest length.
struct string_demands {
  /// Patterns that must each match somewhere in the string.
  std::vector<std::string> patterns;
  std::uint32_t min_length = 0;
  std::vector<std::string> excluded;

  auto operator<=>(const string_demands&) const = default;
};

/// A deterministic automaton over characters, which starts in state 0. If the demands need too many
/// states, it leaves out long strings, but none of up to 64 characters.
struct string_automaton {
  /// Builds the automaton, or throws `refusal`.
  string_automaton(const string_demands& demands, pattern_reader& patterns);

  [[nodiscard]] bool accepts(std::u32string_view text) const;

  struct move {
    /// An index into `sets`.
    std::uint32_t characters;
    std::uint32_t to;
  };
  struct state {
    /// The moves that can lead to an end.
    std::vector<move> moves;
    /// The fewest characters that must follow; `unlimited` if the string cannot end.
    std::uint32_t shortest = unlimited;
  };

  std::vector<state> states;
  std::vector<char_set> sets;
};

} // namespace troupe::shaping
