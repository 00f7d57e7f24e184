#include "text/grammar/schema_document.hpp"

#include "base/errors.hpp"
#include "base/percent_encoding.hpp"
#include "base/utf8.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace troupe::shaping {
namespace {

namespace json = boost::json;

constexpr std::size_t most_bytes = 1 << 20;
constexpr unsigned deepest_nesting = 64;
constexpr std::size_t type_count = 7;

/// What a keyword's value must be.
enum class form : std::uint8_t {
  annotation,
  anything,
  text,
  flag,
  count,
  number,
  number_or_flag,
  positive,
  list,
  names,
  types,
  reference,
  subschema,
  schema_list,
  schema_or_list,
  schema_map,
  only_false,
  only_empty,
};

struct keyword_rule {
  form value;
  bool direct = true;
};

const keyword_rule* find_rule(std::string_view keyword) {
  static const auto rules = [] {
    std::map<std::string_view, keyword_rule> table{{"type", {form::types}},
                                                   {"enum", {form::list}},
                                                   {"const", {form::anything}},
                                                   {"minLength", {form::count}},
                                                   {"maxLength", {form::count}},
                                                   {"pattern", {form::text}},
                                                   {"format", {form::text}},
                                                   {"contentEncoding", {form::text}},
                                                   {"minimum", {form::number}},
                                                   {"maximum", {form::number}},
                                                   {"exclusiveMinimum", {form::number_or_flag}},
                                                   {"exclusiveMaximum", {form::number_or_flag}},
                                                   {"multipleOf", {form::positive}},
                                                   {"items", {form::schema_or_list}},
                                                   {"prefixItems", {form::schema_list}},
                                                   {"additionalItems", {form::subschema}},
                                                   {"minItems", {form::count}},
                                                   {"maxItems", {form::count}},
                                                   {"properties", {form::schema_map}},
                                                   {"required", {form::names}},
                                                   {"additionalProperties", {form::subschema}},
                                                   {"propertyNames", {form::subschema}},
                                                   {"uniqueItems", {form::only_false, false}},
                                                   {"not", {form::only_empty, false}},
                                                   {"nullable", {form::flag, false}},
                                                   {"$ref", {form::reference, false}},
                                                   {"anyOf", {form::schema_list, false}},
                                                   {"oneOf", {form::schema_list, false}},
                                                   {"allOf", {form::schema_list, false}},
                                                   {"$defs", {form::schema_map, false}},
                                                   {"definitions", {form::schema_map, false}}};
    for (const char* name : {"$schema", "$id", "id", "$comment", "title", "description", "default",
                             "examples", "example", "deprecated", "readOnly", "writeOnly",
                             "discriminator", "contentMediaType", "x-"})
      table[name] = {form::annotation, false};
    return table;
  }();
  const auto found = rules.find(keyword.starts_with("x-") ? "x-" : keyword);
  return found == rules.end() ? nullptr : &found->second;
}

bool is_type_name(const json::value& name) {
  return std::ranges::any_of(
      std::array{"null", "boolean", "integer", "number", "string", "array", "object"},
      [&name](const char* known) { return name.is_string() && name.get_string() == known; });
}

/// Says how `value` lacks the form, apart from the schemas within it; null if it has it.
const char* problem_with(const json::value& value, form expected) {
  const auto unless = [](bool holds, const char* problem) { return holds ? nullptr : problem; };
  const auto is_list_of = [&value](auto test) {
    return value.is_array() && std::ranges::all_of(value.get_array(), test);
  };
  const double number = value.is_number() ? value.to_number<double>() : std::nan("");
  switch (expected) {
  case form::text:
  case form::reference:
    return unless(value.is_string(), "must be a string");
  case form::flag:
    return unless(value.is_bool(), "must be true or false");
  case form::count:
    return unless(number >= 0 && number == std::floor(number), "must be a whole number from 0 up");
  case form::number:
    return unless(value.is_number(), "must be a number");
  case form::number_or_flag:
    return unless(value.is_number() || value.is_bool(), "must be a number");
  case form::positive:
    return unless(number > 0, "must be a number above 0");
  case form::list:
  case form::schema_list:
    return unless(value.is_array(), "must be an array");
  case form::names:
    return unless(is_list_of([](const json::value& name) { return name.is_string(); }),
                  "must be an array of strings");
  case form::types:
    return unless(is_type_name(value) ||
                      (is_list_of(is_type_name) && value.get_array().size() <= type_count),
                  "must be null, boolean, integer, number, string, array or object, as a string, "
                  "or an array of those");
  case form::schema_map:
    return unless(value.is_object(), "must be an object");
  case form::only_false:
    return unless(value.is_bool() && !value.get_bool(), "is not supported");
  case form::only_empty:
    return unless(value.is_object() && value.get_object().empty(), "is not supported");
  default:
    return nullptr;
  }
}

std::string shortened(std::string_view name) {
  constexpr std::size_t longest = 64;
  return name.size() <= longest ? std::string(name)
                                : to_valid_utf8(name.substr(0, longest)) + "...";
}

} // namespace

schema_document::schema_document(const json::value& root, std::string field,
                                 std::size_t& bytes_used)
    : root_(&root), locations_{{root_, {nullptr, std::move(field)}}} {
  measure(root, 1, bytes_used);
  check(root_, {});
  for (const schema from : references_)
    if (!locations_.contains(target_of(from)))
      refuse(from, "$ref", "must point at a schema within this one, as \"#/$defs/Name\" does");
}

schema schema_document::target_of(schema from) const {
  const std::string_view reference = find_keyword(from, "$ref")->get_string();
  json::error_code error;
  return reference.starts_with('#')
             ? root_->find_pointer(percent_decoded(reference.substr(1)), error)
             : nullptr;
}

void schema_document::refuse(schema part, std::string_view keyword, std::string_view reason) const {
  std::string path = keyword.empty() ? "" : "." + shortened(keyword);
  for (schema at = locations_.contains(part) ? part : root_; at != nullptr;
       at = locations_.at(at).parent)
    path.insert(0, locations_.at(at).step);
  throw invalid_input(fmt::format("'{}' {}.", path, reason), path);
}

/// The size is about that of JSON without blanks.
void schema_document::measure(const json::value& part, unsigned depth,
                              std::size_t& bytes_used) const {
  bytes_used += part.is_string() ? part.get_string().size() + 3 : 2;
  if (bytes_used > most_bytes)
    refuse(root_, {}, "is too large: a request's schemas may take 1 MiB together");
  if (part.is_structured() && depth > deepest_nesting)
    refuse(root_, {}, fmt::format("nests deeper than the limit of {} levels", deepest_nesting));
  if (part.is_double() && !std::isfinite(part.get_double()))
    refuse(root_, {}, "has a number that is out of range");
  if (const json::array* items = part.if_array())
    for (const json::value& item : *items)
      measure(item, depth + 1, bytes_used);
  if (const json::object* members = part.if_object())
    for (const auto& member : *members) {
      bytes_used += member.key().size() + 3;
      measure(member.value(), depth + 1, bytes_used);
    }
}

void schema_document::check(schema checked, const location& where) {
  locations_.try_emplace(checked, where);
  if (checked->is_bool())
    return;
  if (!checked->is_object())
    refuse(checked, {}, "must be a schema, which is an object");
  for (const auto& member : checked->get_object())
    check_keyword(checked, member.key(), member.value());
}

void schema_document::check_keyword(schema owner, std::string_view keyword,
                                    const json::value& value) {
  const keyword_rule* rule = find_rule(keyword);
  if (const char* problem = rule != nullptr ? problem_with(value, rule->value) : "is not supported")
    refuse(owner, keyword, problem);
  const form held = rule->value != form::schema_or_list ? rule->value
                    : value.is_array()                  ? form::schema_list
                                                        : form::subschema;
  if (held == form::reference)
    references_.push_back(owner);
  if (held == form::subschema)
    check(&value, {owner, fmt::format(".{}", keyword)});
  if (held == form::schema_list)
    for (std::size_t i = 0; i < value.get_array().size(); ++i)
      check(&value.get_array()[i], {owner, fmt::format(".{}[{}]", keyword, i)});
  if (held == form::schema_map)
    for (const auto& member : value.get_object())
      check(&member.value(), {owner, fmt::format(".{}.{}", keyword, shortened(member.key()))});
}

const json::value* find_keyword(schema within, std::string_view keyword) {
  return within->is_object() ? within->get_object().if_contains(keyword) : nullptr;
}

bool restricts_directly(schema checked) {
  return checked->is_object() && std::ranges::any_of(checked->get_object(), [](const auto& member) {
           return find_rule(member.key())->direct;
         });
}

} // namespace troupe::shaping
