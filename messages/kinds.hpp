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

/// The phase of a generation that an instance is meant for. Any can do both.
enum class instance_role : std::uint8_t { mixed, prefill, decode };

} // namespace troupe
