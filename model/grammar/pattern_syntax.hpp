#pragma once

#include "model/grammar/characters.hpp"
#include "model/grammar/grammar_builder.hpp"

namespace troupe::shaping {

/// A regular expression, as a tree.
struct pattern_syntax {
  enum class kind : std::uint8_t {
    character,
    sequence,
    choice,
    repeat,
    start,
    end,
    ahead,
    not_ahead
  };

  kind what = kind::sequence;
  std::vector<pattern_syntax> parts;
  char_set characters;
  /// The counts of a `repeat`.
  std::uint32_t least = 0;
  std::uint32_t most = unlimited;
};

/// Reads ECMAScript's syntax, which JSON Schema uses. Throws `refusal` for what is malformed or not
/// supported.
pattern_syntax parse_pattern(std::string_view pattern, work_meter& work);

} // namespace troupe::shaping
