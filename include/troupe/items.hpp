#pragma once

#include <boost/json/value.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

#include <string>
#include <string_view>
#include <type_traits>

namespace troupe::inline v1 {

/// An item that is not converted: raw between nodes, and base64 in JSON. Every other type of item
/// goes through Boost.JSON's `value_to` and `value_from`.
struct bytes {
  std::string data;

  bool operator==(const bytes&) const = default;
};

namespace detail {

/// An input or an output, as it travels.
struct item {
  std::string data;
  /// Why there is none; empty on success.
  std::string failure = {};
  /// The failure is its sender's fault.
  bool invalid = false;
};

boost::json::value read_json(std::string_view text);
/// Throws `invalid_input` for what JSON cannot hold.
std::string write_json(const boost::json::value& value);
/// `context`, and then the words of the exception that is being handled.
std::string explain_exception(std::string_view context);

template <class Item>
inline constexpr bool is_raw = std::is_same_v<Item, bytes>;

template <class Input, class Output>
constexpr bool are_raw() {
  static_assert(is_raw<Input> == is_raw<Output>,
                "either the inputs and the outputs are both troupe::bytes, or neither is");
  return is_raw<Input>;
}

template <class Item>
Item decode(std::string_view data) {
  if constexpr (is_raw<Item>)
    return {std::string(data)};
  else
    return boost::json::value_to<Item>(read_json(data));
}

template <class Item>
// NOLINTNEXTLINE(performance-unnecessary-value-param): some types of item are moved.
std::string encode(Item value) {
  if constexpr (is_raw<Item>)
    return std::move(value.data);
  else
    return write_json(boost::json::value_from(std::move(value)));
}

} // namespace detail
} // namespace troupe::inline v1
