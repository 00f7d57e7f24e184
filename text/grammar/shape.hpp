#pragma once

#include "base/token.hpp"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace boost::json {
class value;
} // namespace boost::json

namespace troupe {

/// What a whole reply must look like. It is immutable, and copies share their parts.
class shape {
public:
  /// Exactly this UTF-8 text, in any tokens but special ones.
  static shape literal(std::string text);

  /// This token, which may be special. No other special token is ever drawn.
  static shape token(token_id id);

  /// Nothing, a space, or a line break or two with an indentation.
  static shape whitespace();

  /// A JSON value that fits `schema`, with no space around it. A `$ref` counts from `schema`, which
  /// is copied. Messages call it `field`, such as "response_format.json_schema.schema".
  static shape json(const boost::json::value& schema, std::string field);

  /// As `json`, but only objects are allowed, as for a tool's arguments.
  static shape json_object(const boost::json::value& schema, std::string field);

  static shape any_json_object();

  /// Any text up to and including the first `marker`, which is not empty. Where the marker is a
  /// token, `marker_token` ends the text too; that matters only if it is a special one.
  static shape text_through(std::string marker, std::optional<token_id> marker_token = {});

  /// Any text that does not contain `marker`, which is not empty.
  static shape text_without(std::string marker);

  static shape optional(shape part);
  static shape sequence(std::vector<shape> parts);

  /// Any one of `choices`, which may overlap.
  static shape one_of(std::vector<shape> choices);

  /// `part` once or more, with `separator` between each two.
  static shape repeated(shape part, shape separator = literal(""));

  /// Checks the shape and compiles it, for `sampling_options::grammar`. Throws invalid_input, which
  /// names the keyword and its path, or the limit. Its time is about linear in the schemas' size.
  [[nodiscard]] std::string grammar() const;

  struct description;

private:
  explicit shape(description made);

  std::shared_ptr<const description> description_;
};

} // namespace troupe
