#include "base/json_fields.hpp"

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"

#include <boost/json/serialize.hpp>
#include <fmt/core.h>

#include <algorithm>

namespace troupe {

namespace json = boost::json;

struct json_fields::document {
  std::string name;
  json::value content;
};

json_fields::json_fields(const json::value& object, std::string path)
    : object_(object.if_object()), path_(std::move(path)) {
  if (object_ == nullptr)
    throw invalid_input(path_.empty() ? "The body must be a JSON object."
                                      : fmt::format("'{}' must be an object.", path_),
                        path_);
}

json_fields json_fields::of_file(std::string name, json::value content) {
  if (!content.is_object())
    throw std::runtime_error(name + ": the file must hold a JSON object");
  auto file = std::make_shared<const document>(document{std::move(name), std::move(content)});
  json_fields top(file->content, "");
  top.file_ = std::move(file);
  return top;
}

json_fields json_fields::read(const std::filesystem::path& file) {
  return of_file(file.string(), read_json_file(file));
}

std::string json_fields::path_of(std::string_view key) const {
  constexpr std::size_t longest_key = 100;
  // Every request asks for several paths, and formatting would be a twentieth of its reading.
  std::string shown =
      key.size() <= longest_key ? std::string(key) : fmt::format("{:.{}}", key, longest_key);
  return path_.empty() ? shown : path_ + "." + shown;
}

std::string json_fields::origin() const {
  return path_.empty() ? file_->name : file_->name + ": " + path_;
}

void json_fields::refuse(std::string_view key, std::string_view problem) const {
  if (!file_)
    throw invalid_input(fmt::format("'{}' {}.", path_of(key), problem), path_of(key));
  const json::value* value = find(key);
  // An excerpt may end in the middle of a character.
  throw std::runtime_error(to_valid_utf8(fmt::format(
      "{}: {} {}", file_->name, path_of(key),
      value != nullptr ? fmt::format("({}) {}", json_excerpt(*value), problem) : "is missing")));
}

void json_fields::refuse_object(std::string_view problem) const {
  throw std::runtime_error(to_valid_utf8(fmt::format("{} {}", origin(), problem)));
}

void json_fields::require(std::string_view key) const {
  if (find(key) == nullptr)
    refuse(key, "is required");
}

void json_fields::require_one_of(std::string_view key,
                                 std::initializer_list<std::string_view> supported) const {
  if (const json::value* value = find(key);
      value != nullptr && std::ranges::count(supported, serialize(*value)) == 0)
    refuse(key, "is not supported");
}

const json::value* json_fields::find(std::string_view key) const {
  // A request is asked for dozens of fields that it lacks, and their lengths rule most of them out.
  if (object_->size() <= 8 &&
      std::ranges::none_of(*object_, [key](const json::key_value_pair& field) {
        return field.key().size() == key.size();
      }))
    return nullptr;
  const json::value* value = object_->if_contains(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

std::optional<bool> json_fields::flag(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (!value->is_bool())
    refuse(key, "must be true or false");
  return value->get_bool();
}

std::optional<std::string_view> json_fields::text(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (!value->is_string())
    refuse(key, "must be a string");
  return value->get_string();
}

std::string_view json_fields::required_text(std::string_view key) const {
  if (const auto found = text(key))
    return *found;
  refuse(key, "is required");
}

std::optional<float> json_fields::number(std::string_view key, double low, double high) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  // Compared as it will be used, so that the last digit of a bound does not matter.
  const float amount = value->is_number() ? static_cast<float>(value->to_number<double>()) : NAN;
  if (amount >= static_cast<float>(low) && amount <= static_cast<float>(high))
    return amount;
  refuse(key, fmt::format("must be a number from {} to {}", low, high));
}

std::optional<std::int64_t> json_fields::whole(std::string_view key, std::int64_t low,
                                               std::int64_t high) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  json::error_code error;
  const auto amount = value->to_number<std::int64_t>(error);
  if (error || amount < low || amount > high)
    refuse(key, fmt::format("must be a whole number from {} to {}", low, high));
  return amount;
}

double json_fields::real(std::string_view key, std::optional<double> fallback, double low,
                         double high) const {
  const json::value* value = find(key);
  if (value == nullptr && fallback)
    return *fallback;
  if (value == nullptr || !value->is_number())
    refuse(key, "must be a number");
  const auto amount = value->to_number<double>();
  if (amount < low || amount > high)
    refuse(key, fmt::format("must be from {} to {}", low, high));
  return amount;
}

std::uint32_t json_fields::count(std::string_view key,
                                 std::optional<std::uint32_t> fallback) const {
  if (find(key) == nullptr && fallback)
    return *fallback;
  const double amount = real(key);
  if (amount < 1 || amount > 0x1p30 || amount != std::floor(amount))
    refuse(key, "must be a whole number above 0");
  return static_cast<std::uint32_t>(amount);
}

const json::array& json_fields::list(std::string_view key, std::size_t most) const {
  static const json::array none;
  const json::value* value = find(key);
  if (value == nullptr)
    return none;
  if (!value->is_array() || value->get_array().size() > most)
    refuse(key, most == SIZE_MAX ? "must be a list"
                                 : fmt::format("must be a list of at most {} entries", most));
  return value->get_array();
}

std::vector<json_fields> json_fields::objects(std::string_view key, std::size_t most) const {
  std::vector<json_fields> entries;
  for (const json::value& entry : list(key, most)) {
    if (!entry.is_object())
      refuse(key, "must be a list of objects");
    entries.push_back(nested(fmt::format("{}[{}]", key, entries.size()), entry));
  }
  return entries;
}

json_fields json_fields::object(std::string_view key) const {
  static const json::value none(json::object_kind);
  const json::value* value = find(key);
  if (value != nullptr && !value->is_object())
    refuse(key, "must be an object");
  return nested(key, value != nullptr ? *value : none);
}

json_fields json_fields::nested(std::string_view key, const json::value& object) const {
  json_fields inner(object, path_of(key));
  inner.file_ = file_;
  return inner;
}

const json::value& member_of(const json::value& value, std::string_view key) {
  static const json::value none;
  const json::value* found = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return found != nullptr ? *found : none;
}

std::string json_excerpt(const json::value& value) {
  constexpr std::size_t longest = 200;
  const std::string text = serialize(value);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

} // namespace troupe
