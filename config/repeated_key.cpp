#include "config/repeated_key.hpp"

#include "base/utf8.hpp"

#include <boost/json/basic_parser_impl.hpp>

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

namespace troupe {
namespace {

namespace json = boost::json;

/// A handler for Boost.JSON's event parser, which must have every one of these members.
struct key_watcher {
  static constexpr std::size_t max_object_size = SIZE_MAX;
  static constexpr std::size_t max_array_size = SIZE_MAX;
  static constexpr std::size_t max_key_size = SIZE_MAX;
  static constexpr std::size_t max_string_size = SIZE_MAX;
  static constexpr auto skip = [](const auto&...) { return true; };
  static constexpr auto on_document_begin = skip, on_document_end = skip, on_array_begin = skip,
                        on_array_end = skip, on_bool = skip, on_null = skip;
  static constexpr auto skip_number = [](auto, std::string_view, const auto&) { return true; };
  static constexpr auto on_int64 = skip_number, on_uint64 = skip_number, on_double = skip_number;
  static constexpr auto skip_text = [](std::string_view, const auto&...) { return true; };
  static constexpr auto on_string_part = skip_text, on_string = skip_text,
                        on_number_part = skip_text, on_comment_part = skip_text,
                        on_comment = skip_text;

  bool on_object_begin(json::error_code& /*error*/) {
    open_objects.emplace_back();
    return true;
  }

  bool on_object_end(std::size_t /*size*/, json::error_code& /*error*/) {
    open_objects.pop_back();
    return true;
  }

  bool on_key_part(std::string_view part, std::size_t /*size*/, json::error_code& /*error*/) {
    key += part;
    return true;
  }

  bool on_key(std::string_view last_part, std::size_t /*size*/, json::error_code& /*error*/) {
    const auto [found, fresh] =
        open_objects.back().insert(std::exchange(key, {}).append(last_part));
    if (!fresh && !repeated)
      repeated = *found;
    return true;
  }

  std::vector<std::set<std::string>> open_objects;
  std::string key;
  std::optional<std::string> repeated;
};

} // namespace

std::optional<std::string> find_repeated_key(std::string_view text) {
  text = without_bom(text);
  json::parse_options options;
  options.allow_comments = true;
  options.allow_trailing_commas = true;
  json::basic_parser<key_watcher> parser(options);
  json::error_code ignored;
  parser.write_some(false, text.data(), text.size(), ignored);
  return parser.handler().repeated;
}

} // namespace troupe
