#include "api/parse_body.hpp"
#include "base/errors.hpp"
#include "base/utf8.hpp"
#include "include/troupe/service.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <cmath>

namespace troupe::inline v1::detail {
namespace {

namespace json = boost::json;

void check_text(std::string_view text) {
  if (to_valid_utf8(text) != text)
    throw invalid_input("JSON cannot hold a string that is not UTF-8");
}

/// Boost.JSON would write these, but nobody could read them.
void check_value(const json::value& value, unsigned depth) {
  if (value.is_double() && !std::isfinite(value.get_double()))
    throw invalid_input("JSON cannot hold infinity or NaN");
  if (value.is_string())
    check_text(value.get_string());
  if (value.is_structured() && depth == max_json_depth)
    throw invalid_input(fmt::format("JSON may nest at most {} deep", max_json_depth));
  if (value.is_array())
    for (const json::value& element : value.get_array())
      check_value(element, depth + 1);
  if (value.is_object())
    for (const auto& member : value.get_object()) {
      check_text(member.key());
      check_value(member.value(), depth + 1);
    }
}

} // namespace

json::value read_json(std::string_view text) {
  return parse_body(text);
}

std::string write_json(const json::value& value) {
  check_value(value, 0);
  return serialize(value);
}

std::string explain_exception(std::string_view context) {
  try {
    throw;
  } catch (const json::system_error& error) { // Its `what` goes on to name a header and a line.
    return std::string(context) + error.code().message();
  } catch (const std::exception& error) {
    return std::string(context) + error.what();
  } catch (...) {
    return std::string(context) + "an exception with no message";
  }
}

void check_output_count(std::size_t outputs, std::size_t inputs) {
  if (outputs != inputs)
    throw std::runtime_error(fmt::format("The batch function gave {} outputs for {} input{}.",
                                         outputs, inputs, inputs == 1 ? "" : "s"));
}

} // namespace troupe::inline v1::detail
