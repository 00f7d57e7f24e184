#pragma once

#include <boost/json/value.hpp>

#include <string>
#include <unordered_map>

namespace troupe::shaping {

/// A schema, which is an object, `true` or `false`.
using schema = const boost::json::value*;

/// A JSON Schema whose keywords are all supported and well formed.
class schema_document {
public:
  /// `root` must outlive it. `bytes_used` adds up the sizes of a request's schemas. Throws
  /// invalid_input.
  schema_document(const boost::json::value& root, std::string field, std::size_t& bytes_used);

  [[nodiscard]] schema root() const { return root_; }
  /// The schema that the `$ref` in `from` points at.
  [[nodiscard]] schema target_of(schema from) const;

  /// Throws invalid_input, in which `reason` follows a path such as
  /// "parameters.properties.name.pattern". `keyword` may be empty.
  [[noreturn]] void refuse(schema part, std::string_view keyword, std::string_view reason) const;

private:
  struct location {
    schema parent;
    std::string step;
  };

  void measure(const boost::json::value& part, unsigned depth, std::size_t& bytes_used) const;
  void check(schema checked, const location& where);
  void check_keyword(schema owner, std::string_view keyword, const boost::json::value& value);

  schema root_;
  std::unordered_map<schema, location> locations_;
  std::vector<schema> references_;
};

/// Returns a keyword's value, or null if it is absent.
const boost::json::value* find_keyword(schema within, std::string_view keyword);

/// Whether a schema has a keyword that restricts a value directly, and not through other schemas.
bool restricts_directly(schema checked);

} // namespace troupe::shaping
