#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace troupe {

template <class Field>
inline constexpr bool holds_floats = std::is_floating_point_v<Field>;
template <class Element>
inline constexpr bool holds_floats<std::vector<Element>> = holds_floats<Element>;

template <class Inspector, class... Fields>
auto inspect_fields(Inspector& inspector, Fields&... fields) {
  static_assert(!(holds_floats<Fields> || ...), "CAF 0.17 garbles floats: use wire_float");
  return inspector(fields...);
}

/// Makes a struct fit to cross machines. The list is bound to the struct's members, so one that
/// leaves a member out does not compile.
#define TROUPE_INSPECT(type, ...)                                                                  \
  template <class Inspector>                                                                       \
  typename Inspector::result_type inspect(Inspector& inspector, std::type_identity_t<type>& x) {   \
    auto& [__VA_ARGS__] = x;                                                                       \
    return inspect_fields(inspector, __VA_ARGS__);                                                 \
  }

/// A float that travels as its bits.
struct wire_float {
  constexpr wire_float(float value = 0) : bits(std::bit_cast<std::uint32_t>(value)) {}
  constexpr operator float() const { return std::bit_cast<float>(bits); }

  std::uint32_t bits;
};
TROUPE_INSPECT(wire_float, bits)

} // namespace troupe
