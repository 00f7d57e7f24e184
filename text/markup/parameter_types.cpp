#include "text/markup/parameter_types.hpp"

#include "base/errors.hpp"
#include "base/json_fields.hpp"
#include "text/grammar/schema_document.hpp"

#include <set>

namespace troupe {
namespace {

namespace json = boost::json;
using types = parameter_types;

constexpr int max_depth = 64;

types::set type_named(const json::value& name) {
  static const std::map<std::string_view, types::set> names{
      {"null", types::null},       {"boolean", types::boolean},
      {"integer", types::integer}, {"number", types::integer | types::fraction},
      {"string", types::string},   {"array", types::array},
      {"object", types::object}};
  const auto found = name.is_string() ? names.find(name.get_string()) : names.end();
  return found == names.end() ? types::any : found->second;
}

types::set type_of(const json::value& value) {
  return value.is_number() ? types::integer | types::fraction
         : value.is_bool() ? types::boolean
                           : type_named(to_string(value.kind()));
}

/// Looks at each part of a schema once, however many references lead to it.
class type_finder {
public:
  explicit type_finder(const json::value& root) : root_(root) {}
  explicit type_finder(const shaping::schema_document& document)
      : root_(*document.root()), document_(&document) {}

  /// Whether it has met a reference that is no JSON pointer from the root.
  [[nodiscard]] bool needs_document() const { return needs_document_; }

  void add_members(const json::value& schema, int depth, parameter_types& into) {
    if (depth > max_depth || !schema.is_object() || !visited_.insert(&schema).second)
      return;
    if (const json::object* properties = member_of(schema, "properties").if_object())
      for (const json::key_value_pair& each : *properties) {
        // A branch that only adds a demand to a member says nothing of its type.
        const types::set allowed = allowed_by(each.value(), 0);
        types::set& known = into.listed.try_emplace(each.key(), allowed).first->second;
        if (allowed != types::any)
          known = known == types::any ? allowed : known | allowed;
      }
    if (const json::value& others = member_of(schema, "additionalProperties"); others.is_object())
      add_others(others, into);
    if (const json::object* patterns = member_of(schema, "patternProperties").if_object())
      for (const json::key_value_pair& each : *patterns)
        add_others(each.value(), into);
    if (const json::value* target = referred_to(schema))
      add_members(*target, depth + 1, into);
    for (const char* keyword : {"allOf", "anyOf", "oneOf"})
      if (const json::array* branches = member_of(schema, keyword).if_array())
        for (const json::value& branch : *branches)
          add_members(branch, depth + 1, into);
  }

private:
  void add_others(const json::value& schema, parameter_types& into) {
    others_ |= allowed_by(schema, 0);
    into.others = others_;
  }

  types::set allowed_by(const json::value& schema, int depth) {
    if (depth > max_depth || !schema.is_object())
      return types::any;
    const auto [known, is_new] = allowed_.try_emplace(&schema, types::any);
    if (!is_new)
      return known->second;
    const auto of_branch = [&](const json::value& branch) { return allowed_by(branch, depth + 1); };
    const auto of_any = [&schema](const char* keyword, const auto& of_one) {
      const json::array* list = member_of(schema, keyword).if_array();
      if (list == nullptr)
        return types::any;
      types::set some = 0;
      for (const json::value& each : *list)
        some |= of_one(each);
      return some;
    };
    types::set allowed = type_named(member_of(schema, "type")) & of_any("type", type_named) &
                         of_any("enum", type_of) & of_any("anyOf", of_branch) &
                         of_any("oneOf", of_branch);
    if (const json::value* constant = schema.get_object().if_contains("const"))
      allowed &= type_of(*constant);
    if (const json::value* target = referred_to(schema))
      allowed &= of_branch(*target);
    if (const json::array* branches = member_of(schema, "allOf").if_array())
      for (const json::value& branch : *branches)
        allowed &= of_branch(branch);
    if (member_of(schema, "nullable") == true)
      allowed |= types::null;
    return known->second = allowed == 0 ? types::any : allowed;
  }

  [[nodiscard]] const json::value* referred_to(const json::value& schema) {
    const json::string* reference = member_of(schema, "$ref").if_string();
    if (reference == nullptr)
      return nullptr;
    if (document_ != nullptr)
      return document_->target_of(&schema);
    json::error_code error;
    const json::value* target =
        reference->starts_with('#') ? root_.find_pointer(reference->subview(1), error) : nullptr;
    needs_document_ = needs_document_ || target == nullptr;
    return target;
  }

  const json::value& root_;
  const shaping::schema_document* document_ = nullptr;
  bool needs_document_ = false;
  types::set others_ = 0;
  std::set<const json::value*> visited_;
  std::map<const json::value*, types::set> allowed_;
};

} // namespace

parameter_types find_parameter_types(const json::value& schema) {
  parameter_types found;
  type_finder finder(schema);
  finder.add_members(schema, 0, found);
  if (!finder.needs_document())
    return found;
  // A document follows `$anchor` and `$id` as the grammar does, at the cost of a copy.
  try {
    std::size_t bytes_used = 0;
    const shaping::schema_document document(schema, "parameters", rigour::relax, bytes_used);
    parameter_types resolved;
    type_finder(document).add_members(*document.root(), 0, resolved);
    return resolved;
  } catch (const invalid_input&) { // It is past a limit, so no call to it is enforced.
    return found;
  }
}

} // namespace troupe
