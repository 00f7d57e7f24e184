#pragma once

#include "text/grammar/characters.hpp"

namespace troupe::shaping {

/// A class in a pattern, as each kind of validator reads it. `\w` and `\d` are ASCII to JSON Schema
/// and Zod, but not to Pydantic.
struct character_class {
  char_set ecmascript;
  char_set unicode;

  character_class operator~() const { return {~ecmascript, ~unicode}; }
};

/// Finds a class such as `\d` by its letter.
std::optional<character_class> named_class(char32_t letter);

} // namespace troupe::shaping
