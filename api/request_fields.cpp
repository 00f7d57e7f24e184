#include "api/request_fields.hpp"

#include "base/errors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe {

namespace json = boost::json;

request_fields::request_fields(const json::value& object, std::string path)
    : object_(object.if_object()), path_(std::move(path)) {
  if (object_ == nullptr)
    throw invalid_input(path_.empty() ? "The body must be a JSON object."
                                      : fmt::format("'{}' must be an object.", path_),
                        path_);
}

std::string request_fields::path_of(std::string_view key) const {
  constexpr std::size_t longest_key = 100;
  // Every request asks for several paths, and formatting would be a twentieth of its reading.
  std::string shown =
      key.size() <= longest_key ? std::string(key) : fmt::format("{:.{}}", key, longest_key);
  return path_.empty() ? shown : path_ + "." + shown;
}

void request_fields::refuse(std::string_view key, std::string_view problem) const {
  throw invalid_input(fmt::format("'{}' {}.", path_of(key), problem), path_of(key));
}

const json::value* request_fields::find(std::string_view key) const {
  // A request is asked for dozens of fields that it lacks, and their lengths rule most of them out.
  if (object_->size() <= 8 &&
      std::ranges::none_of(*object_, [key](const json::key_value_pair& field) {
        return field.key().size() == key.size();
      }))
    return nullptr;
  const json::value* value = object_->if_contains(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

std::optional<bool> request_fields::flag(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (!value->is_bool())
    refuse(key, "must be true or false");
  return value->get_bool();
}

std::optional<std::string_view> request_fields::text(std::string_view key) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  if (!value->is_string())
    refuse(key, "must be a string");
  return value->get_string();
}

std::string_view request_fields::required_text(std::string_view key) const {
  if (find(key) == nullptr)
    refuse(key, "is required");
  return *text(key);
}

std::optional<float> request_fields::number(std::string_view key, double low, double high) const {
  const json::value* value = find(key);
  if (value == nullptr)
    return std::nullopt;
  // Compared as it will be used, so that the last digit of a bound does not matter.
  const float amount = value->is_number() ? static_cast<float>(value->to_number<double>()) : NAN;
  if (amount >= static_cast<float>(low) && amount <= static_cast<float>(high))
    return amount;
  refuse(key, fmt::format("must be a number from {} to {}", low, high));
}

std::optional<std::int64_t> request_fields::whole(std::string_view key, std::int64_t low,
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

const json::array& request_fields::list(std::string_view key, std::size_t most) const {
  static const json::array none;
  const json::value* value = find(key);
  if (value == nullptr)
    return none;
  if (!value->is_array() || value->get_array().size() > most)
    refuse(key, fmt::format("must be a list of at most {} entries", most));
  return value->get_array();
}

request_fields request_fields::object(std::string_view key) const {
  static const json::value none(json::object_kind);
  const json::value* value = find(key);
  return {value != nullptr ? *value : none, path_of(key)};
}

} // namespace troupe
