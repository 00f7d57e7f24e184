#include "tests/fuzz/target.hpp"

#include "base/utf8.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <typeinfo>

namespace troupe::fuzz {

namespace json = boost::json;

input_parts split_input(std::string_view input) {
  const std::size_t end = input.find('\0');
  return {input.substr(0, end), end == input.npos ? "" : input.substr(end + 1)};
}

std::string join_input(const json::value& first, std::string_view text) {
  std::string input = serialize(first);
  return text.empty() ? input : input.append(1, '\0').append(text);
}

std::optional<json::value> try_parse(std::string_view text) {
  json::error_code error;
  json::parse_options options;
  options.max_depth = 200;
  json::value parsed = json::parse(text, error, {}, options);
  return error ? std::nullopt : std::optional(std::move(parsed));
}

bool is_refusal(const std::runtime_error& error) {
  return typeid(error) == typeid(std::runtime_error);
}

bool is_utf8(std::string_view text) {
  return to_valid_utf8(text) == text;
}

std::filesystem::path as_file(std::string_view bytes) {
  static const int file = memfd_create("input", MFD_CLOEXEC);
  expect(pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes) &&
             ftruncate(file, std::ssize(bytes)) == 0,
         "the input was written");
  return "/proc/self/fd/" + std::to_string(file);
}

} // namespace troupe::fuzz
