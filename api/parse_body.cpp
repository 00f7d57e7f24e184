#include "api/parse_body.hpp"
#include "base/errors.hpp"
#include "base/utf8.hpp"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/value_stack.hpp>
#include <fmt/core.h>

#include <charconv>

namespace troupe {
namespace {

namespace json = boost::json;
using text = json::string_view;
using json::error_code;

/// A value of two bytes takes dozens once it is parsed.
constexpr std::size_t max_values = 1 << 22;

/// Builds a value as json::parser does, except that a number becomes the nearest double. Boost
/// 1.81's own can be a bit off, which would change the items of a user's function on their way.
struct exact_builder {
  static constexpr std::size_t max_array_size = json::array::max_size();
  static constexpr std::size_t max_object_size = json::object::max_size();
  static constexpr std::size_t max_string_size = json::string::max_size();
  static constexpr std::size_t max_key_size = max_string_size;

  bool on_document_begin(error_code&) { return stack.reset(), true; }
  bool on_array_end(std::size_t size, error_code&) { return stack.push_array(size), counted(); }
  bool on_object_end(std::size_t size, error_code&) { return stack.push_object(size), counted(); }
  bool on_string_part(text part, std::size_t, error_code&) { return stack.push_chars(part), true; }
  bool on_string(text rest, std::size_t, error_code&) { return stack.push_string(rest), counted(); }
  bool on_key_part(text part, std::size_t, error_code&) { return stack.push_chars(part), true; }
  bool on_key(text rest, std::size_t, error_code&) { return stack.push_key(rest), true; }
  bool on_int64(std::int64_t whole, text, error_code&) {
    return stack.push_int64(whole), counted();
  }
  bool on_uint64(std::uint64_t whole, text, error_code&) {
    return stack.push_uint64(whole), counted();
  }
  bool on_bool(bool flag, error_code&) { return stack.push_bool(flag), counted(); }
  bool on_null(error_code&) { return stack.push_null(), counted(); }

  /// A number out of range stays infinite or zero: it may be in a field that is only passed on.
  bool on_double(double number, text digits, error_code&) {
    std::from_chars(digits.begin(), digits.end(), number);
    return stack.push_double(number), counted();
  }

  static bool on_document_end(error_code&) { return true; }
  static bool on_array_begin(error_code&) { return true; }
  static bool on_object_begin(error_code&) { return true; }
  // The text comes in one piece, with no comments.
  static bool on_number_part(text, error_code&) { return true; }
  static bool on_comment_part(text, error_code&) { return true; }
  static bool on_comment(text, error_code&) { return true; }

  bool counted() {
    if (++values > max_values)
      throw invalid_input(fmt::format("The body is over the limit of {} JSON values.", max_values));
    return true;
  }

  json::value_stack stack;
  std::size_t values = 0;
};

/// The code unit of the \u escape at `at`, or 0 if there is none.
unsigned escaped_unit(std::string_view body, std::size_t at) {
  unsigned unit = 0;
  if (const std::string_view escape = body.substr(std::min(at, body.size()), 6);
      escape.starts_with("\\u"))
    std::from_chars(escape.begin() + 2, escape.end(), unit, 16);
  return unit;
}

/// JavaScript and Python write these when a string was cut in the middle of an emoji.
void refuse_unpaired_surrogate(std::string_view body, std::size_t failed_at) {
  for (std::size_t at = body.find('\\'); at <= failed_at; at = body.find('\\', at + 2)) {
    const unsigned unit = escaped_unit(body, at);
    if ((unit & 0xFC00) == 0xD800 && (escaped_unit(body, at + 6) & 0xFC00) == 0xDC00)
      at += 6;
    else if ((unit & 0xF800) == 0xD800)
      throw invalid_input(fmt::format("The body has the unpaired surrogate {} at byte {}: a text "
                                      "was cut in the middle of a character, such as an emoji.",
                                      body.substr(at, 6), at));
  }
}

} // namespace

json::value parse_body(std::string_view body) {
  body = without_bom(body);
  json::parse_options options;
  options.max_depth = max_json_depth;
  json::basic_parser<exact_builder> parser(options);
  error_code error;
  const std::size_t consumed = parser.write_some(false, body.data(), body.size(), error);
  if (!error && consumed < body.size())
    error = json::error::extra_data;
  if (error == json::error::too_deep)
    throw invalid_input(
        fmt::format("The body is nested too deep at byte {}: the limit is {} levels of JSON.",
                    consumed, max_json_depth));
  if (error) {
    refuse_unpaired_surrogate(body, consumed);
    throw invalid_input(fmt::format("The body is not valid JSON in UTF-8: {} at byte {}.",
                                    error.message(), consumed));
  }
  return parser.handler().stack.release();
}

} // namespace troupe
