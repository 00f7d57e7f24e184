#include "text/chat_template/operators.hpp"

#include "text/chat_template/text.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>

namespace troupe::jinja {
namespace {

/// Applies `operation` to two integers, or else to two floats.
template <class Operation>
value calculate(const char* symbol, const value& left, const value& right, Operation operation) {
  const auto a = as_number(left);
  const auto b = as_number(right);
  if (!a || !b)
    fail("cannot apply '{}' to {} and {}", symbol, describe(left), describe(right));
  const double estimate = operation(static_cast<double>(*a), static_cast<double>(*b));
  if (left.is<double>() || right.is<double>())
    return {estimate};
  if (std::abs(estimate) > 0x1p64)
    fail("the result of '{}' does not fit in 64 bits", symbol);
  return {operation(require_integer(left), require_integer(right))};
}

void require_divisor(const value& divisor) {
  if (as_number(divisor) == 0)
    fail("division by zero");
}

/// Python's remainder has the sign of the divisor.
template <class Number>
Number floored_remainder(Number dividend, Number divisor) {
  Number rest{};
  if constexpr (std::is_same_v<Number, double>)
    rest = std::fmod(dividend, divisor);
  else
    rest = dividend % divisor;
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

std::string_view as_markup(workspace& space, const text& string) {
  if (string.safe)
    return string.bytes;
  constexpr std::string_view special = "&<>'\"";
  constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  text_builder out(space);
  std::string_view rest = string.bytes;
  for (std::size_t at = 0; (at = rest.find_first_of(special)) != rest.npos;
       rest.remove_prefix(at + 1))
    out.append(rest.substr(0, at)).append(entities.at(special.find(rest[at])));
  return out.append(rest).finish();
}

value add(workspace& space, const value& left, const value& right) {
  if (const auto *a = left.as<text>(), *b = right.as<text>(); a != nullptr && b != nullptr) {
    if (a->safe || b->safe)
      return {text{space.concatenate(as_markup(space, *a), as_markup(space, *b)), true}};
    return text_value(space.concatenate(a->bytes, b->bytes));
  }
  if (const auto *a = left.as<sequence>(), *b = right.as<sequence>();
      a != nullptr && b != nullptr && a->kind == b->kind && a->kind <= sequence_kind::tuple)
    return sequence_value(space.concatenate(items_of(*a), items_of(*b)), a->kind);
  return calculate("+", left, right, std::plus());
}

value subtract(workspace&, const value& left, const value& right) {
  return calculate("-", left, right, std::minus());
}

value multiply(workspace& space, const value& left, const value& right) {
  if (as_number(left) && !as_number(right))
    return multiply(space, right, left);
  if (!left.is<text>() && !left.is<sequence>())
    return calculate("*", left, right, std::multiplies());
  value repeated = get_slice(space, left, {integer{0}}, {integer{0}}, {none{}});
  for (integer count = require_integer(right); count > 0; --count) {
    space.spend(4);
    repeated = add(space, repeated, left);
  }
  return repeated;
}

value divide(workspace&, const value& left, const value& right) {
  require_divisor(right);
  const auto dividend = as_number(left);
  return calculate("/", dividend ? value{static_cast<double>(*dividend)} : left, right,
                   std::divides());
}

value floor_divide(workspace&, const value& left, const value& right) {
  require_divisor(right);
  return calculate("//", left, right, []<class Number>(Number a, Number b) {
    const Number quotient = (a - floored_remainder(a, b)) / b;
    if constexpr (std::is_same_v<Number, double>)
      return std::round(quotient);
    else
      return quotient;
  });
}

value modulo(workspace&, const value& left, const value& right) {
  if (left.is<text>())
    fail("formatting a string with '%' is not supported");
  require_divisor(right);
  return calculate("%", left, right, [](auto a, auto b) { return floored_remainder(a, b); });
}

value join_as_text(workspace& space, const value& left, const value& right) {
  return text_value(space.concatenate(to_text(space, left), to_text(space, right)));
}

bool is_in(workspace& space, const value& part, const value& whole) {
  if (const auto* string = whole.as<text>())
    return find_text(space, string->bytes, require_text(part)) != std::string_view::npos;
  if (const auto* entries = whole.as<const dict*>())
    return (*entries)->find(space, part) != nullptr;
  const value_span items = iterate(space, whole);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!equal(space, items[i], part))
      continue;
    if (const auto* source = whole.as<generator>())
      *source->unread = {items.data() + i + 1, items.size() - i - 1, sequence_kind::list};
    return true;
  }
  return false;
}

template <bool (*Holds)(workspace&, const value&, const value&), bool Expected>
value check(workspace& space, const value& left, const value& right) {
  return {Holds(space, left, right) == Expected};
}

template <class Comparison>
value compare(workspace& space, const value& left, const value& right) {
  const std::partial_ordering result = order(space, left, right);
  const int sign = std::is_lt(result) ? -1 : std::is_gt(result) ? 1 : 0;
  return {result != std::partial_ordering::unordered && Comparison()(sign, 0)};
}

/// Templates meet these by accident, as in `schema.items` or `content.title is defined`.
bool has_python_method(const value& subject, std::string_view name) {
  static const std::set<std::string_view> of_dicts{"copy", "get", "items", "keys", "values"};
  static const std::set<std::string_view> of_strings{
      "capitalize", "center",     "count", "encode", "endswith", "find",
      "format",     "index",      "join",  "lower",  "lstrip",   "replace",
      "rstrip",     "startswith", "split", "strip",  "title",    "upper"};
  if (subject.is<const dict*>())
    return of_dicts.contains(name);
  if (subject.is<text>())
    return of_strings.contains(name);
  return subject.is<sequence>() && (name == "count" || name == "index");
}

bool has_positions(const value& subject) {
  const auto* items = subject.as<sequence>();
  return items != nullptr ? items->kind != sequence_kind::dict_view : subject.is<text>();
}

std::string_view substring(std::string_view bytes, integer start, integer count) {
  bytes.remove_prefix(character_offset(bytes, static_cast<std::size_t>(start)));
  return bytes.substr(0, character_offset(bytes, static_cast<std::size_t>(count)));
}

} // namespace

binary_operator find_operator(std::string_view symbol) {
  static const std::map<std::string_view, binary_operator> operators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"~", join_as_text},
      {"==", check<equal, true>},
      {"!=", check<equal, false>},
      {"in", check<is_in, true>},
      {"not in", check<is_in, false>},
      {"<", compare<std::less<>>},
      {"<=", compare<std::less_equal<>>},
      {">", compare<std::greater<>>},
      {">=", compare<std::greater_equal<>>},
  };
  return operators.at(symbol);
}

value negate(const value& operand) {
  if (const auto* number = operand.as<double>())
    return {-*number};
  return {-require_integer(operand)};
}

std::size_t length_of(workspace& space, const value& subject) {
  if (const auto* string = subject.as<text>()) {
    space.spend(string->bytes.size() / 2);
    return count_characters(string->bytes);
  }
  if (!subject.is<sequence>() && !subject.is<const dict*>() && !subject.is<undefined>())
    fail("cannot take the length of {}", describe(subject));
  return iterate(space, subject).size();
}

value get_attribute(workspace& space, const value& subject, std::string_view name) {
  if (has_python_method(subject, name))
    return {callable{}};
  return get_item(space, subject, text_value(name));
}

value get_item(workspace& space, const value& subject, const value& key) {
  const auto* name = key.as<text>();
  if (subject.is<undefined>())
    fail("cannot look inside {}", describe(subject));
  const value* found = nullptr;
  if (const auto* entries = subject.as<const dict*>())
    found = (*entries)->find(space, key);
  else if (const auto* object = subject.as<namespace_object>())
    found = object->attributes->find(space, key);
  if (found != nullptr)
    return *found;
  if (name != nullptr)
    return has_python_method(subject, name->bytes) ? value{callable{}}
                                                   : value{undefined{name->bytes}};
  auto index = as_integer(key);
  if (!index || !has_positions(subject))
    return {};
  const integer size = length_of(space, subject);
  *index += *index < 0 ? size : 0;
  if (*index < 0 || *index >= size)
    return {};
  if (const auto* string = subject.as<text>())
    return text_value(substring(string->bytes, *index, 1));
  return iterate(space, subject)[static_cast<std::size_t>(*index)];
}

value get_slice(workspace& space, const value& subject, const value& start, const value& stop,
                const value& step) {
  if (!has_positions(subject))
    fail("cannot slice {}", describe(subject));
  const integer size = length_of(space, subject);
  const integer stride = step.is<none>() ? 1 : require_integer(step);
  if (stride == 0)
    fail("the step of a slice cannot be zero");
  const integer lowest = stride > 0 ? 0 : -1;
  const integer highest = size + lowest;
  const auto position = [&](const value& bound, integer fallback) {
    if (bound.is<none>())
      return fallback;
    const integer index = require_integer(bound);
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const integer first = position(start, stride > 0 ? lowest : highest);
  const integer end = position(stop, stride > 0 ? highest : lowest);

  const auto* items = subject.as<sequence>();
  if (stride == 1) {
    const integer count = std::max<integer>(end - first, 0);
    if (items == nullptr)
      return text_value(substring(require_text(subject), first, count));
    return {sequence{items->first + first, static_cast<std::size_t>(count), items->kind}};
  }
  const value_span all = iterate(space, subject);
  auto& picked = space.new_list();
  for (integer i = first; stride > 0 ? i < end : i > end; i += stride)
    picked.push_back(all[static_cast<std::size_t>(i)]);
  if (items != nullptr)
    return sequence_value(picked, items->kind);
  text_builder joined(space);
  for (const value& piece : picked)
    joined.append(require_text(piece));
  return text_value(joined.finish());
}

} // namespace troupe::jinja
