#pragma once

#include <cstdint>

namespace troupe {

enum class instance_kind : std::uint8_t {
  generator,
  /// An encoder, or a user's function.
  batcher,
  upstream,
  /// No instance at all: a uid that a program has declared.
  declaration,
};

} // namespace troupe
