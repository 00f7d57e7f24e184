#include "text/grammar/schema_choices.hpp"

#include "text/grammar/json_numbers.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::shaping {
namespace {

namespace json = boost::json;

constexpr unsigned longest_chain = 128;

const std::map<std::string_view, unsigned>& type_names() {
  static const std::map<std::string_view, unsigned> names{
      {"null", types::null},       {"boolean", types::boolean},
      {"integer", types::integer}, {"number", types::integer | types::fraction},
      {"string", types::string},   {"array", types::array},
      {"object", types::object}};
  return names;
}

/// An array's items, or else the value alone.
std::span<const json::value> as_list(const json::value& value) {
  return value.is_array() ? std::span(value.get_array().data(), value.get_array().size())
                          : std::span(&value, 1);
}

} // namespace

unsigned type_of(const json::value& value) {
  if (value.is_number())
    return number_of(value) == std::floor(number_of(value)) ? types::integer : types::fraction;
  if (value.is_structured())
    return value.is_array() ? types::array : types::object;
  return value.is_string() ? types::string : value.is_bool() ? types::boolean : types::null;
}

unsigned types_of(const conjunction& choice) {
  unsigned allowed = types::all;
  for (const schema each : choice)
    if (const json::value* names = find_keyword(each, "type")) {
      unsigned named = 0;
      for (const json::value& name : as_list(*names))
        named |= type_names().at(name.get_string());
      allowed &= named;
    }
  return allowed;
}

schema schema_of_type(std::string_view name) {
  static const json::object schemas = [] {
    json::object made;
    for (const auto& [type, bits] : type_names())
      made[type].emplace_object()["type"] = type;
    return made;
  }();
  return &schemas.at(name);
}

long double number_of(const json::value& number) {
  if (number.is_double())
    return number.get_double();
  return number.is_int64() ? static_cast<long double>(number.get_int64())
                           : static_cast<long double>(number.get_uint64());
}

std::string literal_text(const json::value& value) {
  if (value.is_number())
    return plain_decimal(number_of(value));
  if (!value.is_structured())
    return json::serialize(value);
  std::string inside;
  if (value.is_array())
    for (const json::value& item : value.get_array())
      inside += (inside.empty() ? "" : ", ") + literal_text(item);
  else
    for (const auto& member : value.get_object())
      inside += (inside.empty() ? "" : ", ") + json::serialize(member.key()) + ": " +
                literal_text(member.value());
  return value.is_array() ? "[" + inside + "]" : "{" + inside + "}";
}

conjunction property_schemas(const conjunction& choice, std::string_view name) {
  conjunction found;
  for (const schema each : choice) {
    const json::value* declared = find_keyword(each, "properties");
    const schema own = declared != nullptr ? declared->get_object().if_contains(name) : nullptr;
    if (const schema applies = own != nullptr ? own : find_keyword(each, "additionalProperties"))
      found.push_back(applies);
  }
  return found;
}

std::vector<std::string_view> schema_choices::required_names(const conjunction& choice) {
  std::vector<std::string_view> names;
  std::set<std::string_view> seen;
  for (const schema each : choice)
    if (const json::value* required = find_keyword(each, "required"))
      for (const json::value& name : required->get_array()) {
        work_.charge(4 + name.get_string().size());
        if (seen.insert(name.get_string()).second)
          names.push_back(name.get_string());
      }
  return names;
}

std::vector<conjunction> schema_choices::of(const conjunction& schemas) {
  std::vector<conjunction> choices(1);
  for (const schema each : schemas)
    choices = combine(choices, expand(each, 0));
  return choices;
}

const std::vector<conjunction>& schema_choices::expand(schema expanded, unsigned depth) {
  const auto [slot, added] = expanded_.try_emplace(expanded);
  std::optional<std::vector<conjunction>>& result = slot->second;
  if (result)
    return *result;
  if (!added)
    document_.refuse(expanded, {}, "refers to itself with no object or array between");
  if (depth > longest_chain)
    document_.refuse(expanded, {},
                     fmt::format("is reached through more than the limit of {} references and "
                                 "combinations in a row",
                                 longest_chain));
  std::vector<conjunction> choices;
  if (*expanded != json::value(false) && find_keyword(expanded, "not") == nullptr)
    choices.push_back(own_demands(expanded));
  if (find_keyword(expanded, "$ref") != nullptr)
    choices = combine(choices, expand(document_.target_of(expanded), depth + 1));
  if (const json::value* parts = find_keyword(expanded, "allOf"))
    for (const json::value& part : parts->get_array())
      choices = combine(choices, expand(&part, depth + 1));
  for (const char* keyword : {"anyOf", "oneOf"})
    if (const json::value* parts = find_keyword(expanded, keyword)) {
      std::vector<conjunction> all;
      for (const json::value& part : parts->get_array())
        std::ranges::move(combine(choices, expand(&part, depth + 1)), std::back_inserter(all));
      choices = std::move(all);
    }
  if (find_keyword(expanded, "oneOf") != nullptr)
    exclusive_.push_back(expanded);
  if (const json::value* nullable = find_keyword(expanded, "nullable");
      nullable != nullptr && nullable->get_bool())
    choices.push_back({schema_of_type("null")});
  return result.emplace(std::move(choices));
}

/// Pydantic cannot read a union without its tag, yet leaves one with a default out of `required`.
conjunction schema_choices::own_demands(schema owner) {
  conjunction own = restricts_directly(owner) ? conjunction{owner} : conjunction{};
  const json::value* discriminator = find_keyword(owner, "discriminator");
  const json::value* tag = discriminator != nullptr && discriminator->is_object()
                               ? discriminator->get_object().if_contains("propertyName")
                               : nullptr;
  if (tag != nullptr && tag->is_string()) {
    const auto [slot, added] = tag_schemas_.try_emplace(tag->get_string());
    if (added)
      slot->second.emplace_object()["required"].emplace_array().push_back(*tag);
    own.push_back(&slot->second);
  }
  return own;
}

std::vector<conjunction> schema_choices::combine(const std::vector<conjunction>& left,
                                                 const std::vector<conjunction>& right) {
  std::vector<conjunction> both;
  for (const conjunction& first : left)
    for (const conjunction& second : right) {
      work_.charge(8 + (first.size() + 1) * (second.size() + 1));
      conjunction& joined = both.emplace_back(first);
      std::ranges::copy_if(second, std::back_inserter(joined),
                           [&first](schema each) { return std::ranges::count(first, each) == 0; });
    }
  return both;
}

std::optional<value_list> schema_choices::listed_values(const conjunction& choice) {
  std::optional<value_list> left;
  const auto keep_only = [&](std::span<const json::value> values) {
    value_list kept;
    for (const json::value& value : values) {
      std::string text = literal_text(value);
      work_.charge(16 + text.size());
      if (!left || left->contains(text))
        kept.emplace(std::move(text), &value);
    }
    left = std::move(kept);
  };
  for (const schema each : choice) {
    if (const json::value* only = find_keyword(each, "const"))
      keep_only({only, 1});
    if (const json::value* several = find_keyword(each, "enum"))
      keep_only(as_list(*several));
  }
  return left;
}

/// Equal objects may be spelled differently, so they count as unlisted.
std::optional<std::set<std::string>>
schema_choices::scalar_values(const std::vector<conjunction>& choices) {
  std::set<std::string> texts;
  for (const conjunction& choice : choices) {
    const std::optional<value_list> listed = listed_values(choice);
    if (!listed)
      return std::nullopt;
    for (const auto& [text, value] : *listed) {
      if (value->is_structured())
        return std::nullopt;
      texts.insert(text);
    }
  }
  return texts;
}

schema_choices::outline schema_choices::outline_of(const conjunction& choice) {
  outline made{types_of(choice), scalar_values({choice})};
  if (const std::optional<value_list> listed = listed_values(choice)) {
    unsigned present = 0;
    for (const auto& [text, value] : *listed)
      present |= type_of(*value);
    made.types &= present;
  }
  for (const std::string_view name : required_names(choice)) {
    work_.charge(8 * choice.size());
    if (auto values = scalar_values(of(property_schemas(choice, name))))
      made.tags.emplace(name, std::move(*values));
  }
  return made;
}

bool schema_choices::may_overlap(const outline& left, const outline& right) {
  const auto share = [this](const std::set<std::string>& some,
                            const std::set<std::string>& others) {
    work_.charge(some.size());
    return std::ranges::any_of(some,
                               [&](const std::string& each) { return others.contains(each); });
  };
  work_.charge(1 + left.tags.size());
  const unsigned common = left.types & right.types;
  if (common == 0 || (left.values && right.values && !share(*left.values, *right.values)))
    return false;
  return common != types::object || std::ranges::all_of(left.tags, [&](const auto& tag) {
           const auto other = right.tags.find(tag.first);
           return other == right.tags.end() || share(tag.second, other->second);
         });
}

void schema_choices::check_exclusive_choices() {
  while (!exclusive_.empty()) { // Outlines may meet more.
    const schema owner = exclusive_.back();
    exclusive_.pop_back();
    const std::vector<conjunction> own{own_demands(owner)};
    std::vector<outline> earlier;
    for (const json::value& part : find_keyword(owner, "oneOf")->get_array()) {
      const std::size_t others = earlier.size();
      for (const conjunction& choice : combine(own, of({&part}))) {
        earlier.push_back(outline_of(choice));
        for (std::size_t i = 0; i < others; ++i)
          if (may_overlap(earlier[i], earlier.back()))
            document_.refuse(owner, "oneOf",
                             "is supported only where the choices differ in type, in their listed "
                             "values, or in those of a required property; use anyOf");
      }
    }
  }
}

} // namespace troupe::shaping
