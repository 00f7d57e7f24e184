#pragma once

namespace troupe {

[[noreturn]] void throw_broken_invariant(const char* invariant);

/// Guards against broken logic, in every build. Throws std::logic_error, so that a fault ends one
/// actor, which the node restarts, and not the process.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) [[unlikely]]
    throw_broken_invariant(invariant);
}

} // namespace troupe
