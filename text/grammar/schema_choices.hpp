#pragma once

#include "text/grammar/grammar_builder.hpp"
#include "text/grammar/schema_document.hpp"

#include <map>
#include <set>

namespace troupe::shaping {

/// Schemas that one value must all fit.
using conjunction = std::vector<schema>;

/// A set of JSON's types, as bits.
namespace types {
inline constexpr unsigned null = 1;
inline constexpr unsigned boolean = 2;
inline constexpr unsigned integer = 4;
/// Numbers that are not integers.
inline constexpr unsigned fraction = 8;
inline constexpr unsigned string = 16;
inline constexpr unsigned array = 32;
inline constexpr unsigned object = 64;
inline constexpr unsigned all = 127;
} // namespace types

unsigned type_of(const boost::json::value& value);
unsigned types_of(const conjunction& choice);
/// A schema that says only this type's name.
schema schema_of_type(std::string_view name);

long double number_of(const boost::json::value& number);

/// Values by their JSON text, in which equal numbers are spelled alike.
using value_list = std::map<std::string, const boost::json::value*>;
std::string literal_text(const boost::json::value& value);

/// What the property `name` must fit.
conjunction property_schemas(const conjunction& choice, std::string_view name);

/// Resolves `$ref`, `allOf`, `anyOf` and `oneOf`, so that what is left of a schema is a list of
/// choices whose direct keywords alone matter.
class schema_choices {
public:
  schema_choices(const schema_document& document, work_meter& work)
      : document_(document), work_(work) {}

  std::vector<conjunction> of(const conjunction& schemas);

  /// What `enum` and `const` leave; nothing if there is neither.
  std::optional<value_list> listed_values(const conjunction& choice);

  /// The names of the required properties, in order and each once.
  std::vector<std::string_view> required_names(const conjunction& choice);

  /// A `oneOf` is read as `anyOf`, so this refuses any that was met whose choices may overlap.
  void check_exclusive_choices();

private:
  /// Enough of a choice to tell it from most others.
  struct outline {
    unsigned types = 0;
    std::optional<std::set<std::string>> values;
    /// The required properties that have listed values.
    std::map<std::string_view, std::set<std::string>> tags;
  };

  const std::vector<conjunction>& expand(schema expanded, unsigned depth);
  conjunction own_demands(schema owner);
  std::vector<conjunction> combine(const std::vector<conjunction>& left,
                                   const std::vector<conjunction>& right);
  std::optional<std::set<std::string>> scalar_values(const std::vector<conjunction>& choices);
  outline outline_of(const conjunction& choice);
  bool may_overlap(const outline& left, const outline& right);

  const schema_document& document_;
  work_meter& work_;
  /// Each schema's choices, or nothing while it is being expanded.
  std::unordered_map<schema, std::optional<std::vector<conjunction>>> expanded_;
  std::vector<schema> exclusive_;
  /// For each tag of a `discriminator`, a schema that requires it.
  std::map<std::string_view, boost::json::value> tag_schemas_;
};

} // namespace troupe::shaping
