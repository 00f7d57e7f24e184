#include "base/ensure.hpp"

#include <stdexcept>
#include <string>

namespace troupe {

void throw_broken_invariant(const char* invariant) {
  throw std::logic_error(std::string("broken invariant: ") + invariant);
}

} // namespace troupe
