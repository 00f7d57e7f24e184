#pragma once

#include "text/grammar/json_numbers.hpp"
#include "text/grammar/json_strings.hpp"
#include "text/grammar/schema_document.hpp"

namespace troupe::shaping {

/// What the schemas of one grammar share.
struct json_parts {
  explicit json_parts(grammar_builder& builder) : out(builder), strings(builder) {}

  grammar_builder& out;
  json_strings strings;
  std::map<number_demands, rule> numbers;
  std::map<std::vector<std::string>, rule> literals;
};

/// The rules, one of which any value that fits `document` follows. Some may lead nowhere. Throws
/// invalid_input.
std::vector<rule> add_schema_rules(json_parts& parts, const schema_document& document,
                                   bool objects_only);

} // namespace troupe::shaping
