#include "text/chat_template/builtins.hpp"

#include "base/errors.hpp"
#include "base/utf8.hpp"
#include "text/chat_template/operators.hpp"
#include "text/chat_template/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace troupe::jinja {
namespace {

// -- Methods ------------------------------------------------------------------------------------

template <bool Leading, bool Trailing>
value strip(const call& use) {
  const value chosen = use.get("chars");
  const auto is_stripped = [&](character candidate) {
    use.space.spend(1);
    if (chosen.is<none>())
      return is_space(candidate.code_point);
    return find_text(use.space, require_text(chosen), candidate.bytes) != std::string_view::npos;
  };
  std::string_view kept = require_text(use.subject);
  if constexpr (Leading)
    for (auto rest = kept; !rest.empty() && is_stripped(take_character(rest));)
      kept = rest;
  if constexpr (Trailing)
    for (auto rest = kept; !rest.empty() && is_stripped(take_last_character(rest));)
      kept = rest;
  return text_value(kept);
}

template <bool AtStart>
value has_affix(const call& use) {
  const std::string_view whole = require_text(use.subject);
  const value wanted = use.get("affix");
  const auto* choices = wanted.as<sequence>();
  const bool is_tuple = choices != nullptr && choices->kind == sequence_kind::tuple;
  for (const value& choice : is_tuple ? items_of(*choices) : value_span(&wanted, 1)) {
    const std::string_view affix = require_text(choice);
    use.space.spend_on(affix);
    if (AtStart ? whole.starts_with(affix) : whole.ends_with(affix))
      return {true};
  }
  return {false};
}

/// A negative `splits_left` never runs out.
value split_at_spaces(workspace& space, std::string_view rest, integer splits_left) {
  space.spend(rest.size());
  auto& words = space.new_list();
  for (rest = without_leading_space(rest); !rest.empty(); --splits_left) {
    std::size_t size = splits_left == 0 ? rest.size() : 0;
    for (auto unread = rest.substr(size);
         !unread.empty() && !is_space(take_character(unread).code_point);)
      size = rest.size() - unread.size();
    words.push_back(text_value(rest.substr(0, size)));
    rest = without_leading_space(rest.substr(size));
  }
  return sequence_value(words);
}

value split(const call& use) {
  std::string_view rest = require_text(use.subject);
  integer splits_left = require_integer(use.get("maxsplit", {integer{-1}}));
  if (use.get("sep").is<none>())
    return split_at_spaces(use.space, rest, splits_left);
  const std::string_view separator = require_text(use.get("sep"));
  if (separator.empty())
    fail("cannot split at an empty separator");
  auto& pieces = use.space.new_list();
  for (; splits_left != 0; --splits_left) {
    const std::size_t offset = find_text(use.space, rest, separator);
    if (offset == rest.npos)
      break;
    pieces.push_back(text_value(rest.substr(0, offset)));
    rest.remove_prefix(offset + separator.size());
  }
  pieces.push_back(text_value(rest));
  return sequence_value(pieces);
}

value replace(const call& use) {
  std::string_view rest = require_text(use.subject);
  const std::string_view old_text = require_text(use.get("old"));
  const std::string_view new_text = require_text(use.get("new"));
  text_builder out(use.space);
  for (integer left = require_integer(use.get("count", {integer{-1}})); left != 0; --left) {
    const std::size_t offset = find_text(use.space, rest, old_text);
    if (offset == rest.npos)
      break;
    use.space.spend(4); // For keeping track of which parts are trusted.
    out.append(rest.substr(0, offset)).append(new_text);
    rest.remove_prefix(offset + old_text.size());
    if (rest.empty())
      break;
    if (old_text.empty()) // It matches between any two characters.
      out.append(take_character(rest).bytes);
  }
  return text_value(out.append(rest).finish());
}

template <auto MapFirst, auto MapOthers>
value change_case(const call& use) {
  std::string_view rest = require_text(use.subject);
  use.space.spend(rest.size());
  auto& out = use.space.new_text();
  while (!rest.empty()) {
    const int code_point = take_character(rest).code_point;
    if (code_point >= 0)
      out += encode_utf8(out.empty() ? MapFirst(code_point) : MapOthers(code_point));
  }
  if (use.space.trusted().covers(require_text(use.subject)))
    use.space.trusted().add(out);
  return text_value(out);
}

value get(const call& use) {
  const value* found = require_dict(use.subject).find(use.space, use.get("key"));
  return found != nullptr ? *found : use.get("default");
}

value items(const call& use) {
  return sequence_value(pairs_of(use.space, require_dict(use.subject)), sequence_kind::dict_view);
}

template <auto Column>
value dict_column(const call& use) {
  return sequence_value(require_dict(use.subject).*Column, sequence_kind::dict_view);
}

// -- Tests --------------------------------------------------------------------------------------

template <class... Types>
value is_one_of(const call& use) {
  return {(use.subject.is<Types>() || ...)};
}

template <bool Expected>
value is_constant(const call& use) {
  return {use.subject.is<bool>() && is_true(use.subject) == Expected};
}

value is_defined(const call& use) {
  return {!use.subject.is<undefined>()};
}

value is_sequence(const call& use) {
  if (const auto* members = use.subject.as<sequence>())
    return {members->kind != sequence_kind::dict_view};
  return is_one_of<text, const dict*, undefined>(use);
}

template <int Remainder>
value has_parity(const call& use) {
  return {as_number(find_operator("%")(use.space, use.subject, {integer{2}})) == Remainder};
}

template <char... Symbol>
builtin operator_test() {
  const auto run = [](const call& use) {
    static const binary_operator apply = find_operator(std::string{Symbol...});
    return apply(use.space, use.subject, use.get("other"));
  };
  return {run, {"other"}, 1};
}

// -- Functions ----------------------------------------------------------------------------------

value raise_exception(const call& use) {
  throw invalid_input(fmt::format("the model's chat template refuses this chat: {:.1000}",
                                  to_text(use.space, use.get("message"))),
                      "messages");
}

value strftime_now(const call& use) {
  const std::string format(require_text(use.get("format")));
  std::tm local{};
  localtime_r(&use.now, &local);
  std::array<char, 1024> out{};
  use.space.spend(format.size() + out.size());
  const std::size_t size = std::strftime(out.data(), out.size(), format.c_str(), &local);
  if (size == 0 && !format.empty())
    fail("the result of strftime_now is longer than {} bytes", out.size() - 1);
  return text_value(use.space.new_text().assign(out.data(), size));
}

value range(const call& use) {
  constexpr std::size_t size_max = 100'000; // As in Jinja's sandbox.
  const bool has_start = use.arguments.size() > 1;
  const integer start = has_start ? require_integer(use.get("start")) : 0;
  const integer stop = require_integer(use.get(has_start ? "stop" : "start"));
  const integer step = require_integer(use.get("step", {integer{1}}));
  if (step == 0)
    fail("the step of a range cannot be zero");
  const integer size = std::max<integer>((stop - start + step - (step > 0 ? 1 : -1)) / step, 0);
  if (size > size_max)
    fail("a range is longer than {}", size_max);
  auto& numbers = use.space.new_list();
  numbers.reserve(static_cast<std::size_t>(size));
  for (integer i = 0; i < size; ++i)
    numbers.push_back({start + i * step});
  return sequence_value(numbers, sequence_kind::range);
}

dict& collect_entries(const call& use) {
  if (use.positional().size() > 1)
    fail("expected at most one dict to copy");
  dict& entries = use.space.new_dict();
  for (const value& original : use.positional()) {
    const dict& copied = require_dict(original);
    for (std::size_t i = 0; i < copied.keys.size(); ++i)
      entries.set(use.space, copied.keys[i], copied.values[i]);
  }
  for (std::size_t i = 0; i < use.keywords.size(); ++i)
    entries.set(use.space, text_value(use.keywords[i]), use.arguments[use.positional().size() + i]);
  return entries;
}

value make_dict(const call& use) {
  return {&collect_entries(use)};
}

value make_namespace(const call& use) {
  return {namespace_object{&collect_entries(use)}};
}

} // namespace

const value* call::keyword(std::string_view name) const {
  space.spend(keywords.size());
  const auto found = std::find(keywords.begin(), keywords.end(), name);
  return found == keywords.end() ? nullptr : &*(arguments.end() - (keywords.end() - found));
}

value call::get(std::string_view parameter, const value& fallback) const {
  const auto& names = callee.parameters;
  const std::size_t index = std::find(names.begin(), names.end(), parameter) - names.begin();
  if (index < positional().size())
    return arguments[index];
  const value* named = keyword(parameter);
  return named != nullptr ? *named : fallback;
}

const builtin& builtin_family::resolve(std::string_view name, std::size_t argument_count,
                                       std::span<const std::string> keywords) const {
  const auto found = members.find(name);
  if (found == members.end())
    fail("the {} '{:.80}' is not supported", noun, name);
  const builtin& callee = found->second;
  const auto& names = callee.parameters;
  const std::size_t positional = argument_count - keywords.size();
  for (std::size_t i = positional; i < callee.required; ++i)
    if (std::find(keywords.begin(), keywords.end(), names[i]) == keywords.end())
      fail("the {} '{}' needs the argument '{}'", noun, name, names[i]);
  if (callee.takes_more)
    return callee;
  if (positional > names.size())
    fail("the {} '{}' with {} arguments is not supported", noun, name, positional);
  for (const std::string& keyword : keywords)
    if (std::find(names.begin() + static_cast<int>(positional), names.end(), keyword) ==
        names.end())
      fail("the argument '{}' of the {} '{}' is repeated or not supported", keyword, noun, name);
  return callee;
}

value forward_call(const call& outer, const builtin_family& family, std::string_view name,
                   const value& subject, std::size_t skipped) {
  const workspace::level level(outer.space);
  const value_span arguments = outer.arguments.subspan(skipped);
  outer.space.spend(4 + arguments.size());
  const builtin& callee = family.resolve(name, arguments.size(), outer.keywords);
  return callee.run({outer.space, callee, subject, arguments, outer.keywords, outer.now});
}

const builtin_family& methods() {
  static const builtin_family family{
      "method",
      {
          {"capitalize", {change_case<utf8proc_totitle, utf8proc_tolower>}},
          {"endswith", {has_affix<false>, {"affix"}, 1}},
          {"get", {get, {"key", "default"}, 1}},
          {"items", {items}},
          {"keys", {dict_column<&dict::keys>}},
          {"lower", {change_case<utf8proc_tolower, utf8proc_tolower>}},
          {"lstrip", {strip<true, false>, {"chars"}}},
          {"replace", {replace, {"old", "new", "count"}, 2}},
          {"rstrip", {strip<false, true>, {"chars"}}},
          {"split", {split, {"sep", "maxsplit"}}},
          {"startswith", {has_affix<true>, {"affix"}, 1}},
          {"strip", {strip<true, true>, {"chars"}}},
          {"upper", {change_case<utf8proc_toupper, utf8proc_toupper>}},
          {"values", {dict_column<&dict::values>}},
      }};
  return family;
}

const builtin_family& tests() {
  static const builtin_family family{
      "test",
      {
          {"boolean", {is_one_of<bool>}},
          {"defined", {is_defined}},
          {"even", {has_parity<0>}},
          {"false", {is_constant<false>}},
          {"float", {is_one_of<double>}},
          {"integer", {is_one_of<integer>}},
          {"iterable", {is_one_of<text, sequence, generator, const dict*, undefined>}},
          {"mapping", {is_one_of<const dict*>}},
          {"none", {is_one_of<none>}},
          {"number", {is_one_of<bool, integer, double>}},
          {"odd", {has_parity<1>}},
          {"sequence", {is_sequence}},
          {"string", {is_one_of<text>}},
          {"true", {is_constant<true>}},
          {"undefined", {is_one_of<undefined>}},
          {"==", operator_test<'=', '='>()},
          {"eq", operator_test<'=', '='>()},
          {"equalto", operator_test<'=', '='>()},
          {"!=", operator_test<'!', '='>()},
          {"ne", operator_test<'!', '='>()},
          {"lt", operator_test<'<'>()},
          {"le", operator_test<'<', '='>()},
          {"gt", operator_test<'>'>()},
          {"ge", operator_test<'>', '='>()},
          {"in", operator_test<'i', 'n'>()},
      }};
  return family;
}

const builtin_family& functions() {
  static const builtin_family family{"function",
                                     {
                                         {"dict", {make_dict, {}, 0, true}},
                                         {"namespace", {make_namespace, {}, 0, true}},
                                         {"raise_exception", {raise_exception, {"message"}, 1}},
                                         {"range", {range, {"start", "stop", "step"}, 1}},
                                         {"strftime_now", {strftime_now, {"format"}, 1}},
                                     }};
  return family;
}

} // namespace troupe::jinja
