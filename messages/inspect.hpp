#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <variant>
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

/// Floats that travel as one block of bytes, with no copy on either side.
struct wire_floats {
  std::vector<float> values;
};

template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, wire_floats& block) {
  auto count = static_cast<std::uint32_t>(block.values.size());
  if constexpr (requires { inspector.apply_raw(0, nullptr); }) {
    auto error = inspector(count);
    // It grows as it is read, so that a false count takes no memory.
    for (std::size_t done = 0, end = 0; !error && done < count; done = end) {
      end = std::min<std::size_t>(count, done + (1 << 16));
      block.values.resize(std::max(block.values.size(), end));
      error = inspector.apply_raw((end - done) * sizeof(float), &block.values[done]);
    }
    return error;
  } else {
    return inspector(count);
  }
}

/// A variant travels as its index, and then its content.
template <class Inspector, class... Alternatives>
typename Inspector::result_type inspect(Inspector& inspector,
                                        std::variant<Alternatives...>& chosen) {
  auto index = static_cast<std::uint8_t>(chosen.index());
  const auto content = [&inspector](auto& fields) { return inspector(fields); };
  if constexpr (std::is_void_v<typename Inspector::result_type>) {
    std::visit(content, chosen);
  } else {
    if (auto error = inspector(index))
      return error;
    if (index >= sizeof...(Alternatives))
      throw std::runtime_error("it sent a malformed message");
    if (index != chosen.index())
      chosen = std::array{std::variant<Alternatives...>(Alternatives{})...}.at(index);
    return std::visit(content, chosen);
  }
}

/// Makes a struct with no fields fit to cross machines.
#define TROUPE_INSPECT_EMPTY(type)                                                                 \
  template <class Inspector>                                                                       \
  typename Inspector::result_type inspect(Inspector& inspector, std::type_identity_t<type>&) {     \
    return inspector();                                                                            \
  }

} // namespace troupe
