#include "text/tokenizer/setting.hpp"

#include "base/utf8.hpp"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace troupe::tokenizing {

setting::setting(const boost::json::value* value, std::string path)
    : value_(value), path_(std::move(path)) {}

setting setting::operator[](std::string_view key) const {
  return {object().if_contains(key),
          fmt::format("{}{}{:.80}", path_, path_.empty() ? "" : ".", key)};
}

bool setting::present() const {
  return value_ != nullptr && !value_->is_null();
}

std::string_view setting::text() const {
  if (!present() || !value_->is_string())
    refuse("must be a string");
  return value_->get_string();
}

bool setting::flag(bool when_absent) const {
  if (!present())
    return when_absent;
  if (!value_->is_bool())
    refuse("must be true or false");
  return value_->get_bool();
}

std::int64_t setting::integer() const {
  if (!present() || !value_->is_int64())
    refuse("must be an integer");
  return value_->get_int64();
}

const boost::json::array& setting::array() const {
  if (!present() || !value_->is_array())
    refuse("must be an array");
  return value_->get_array();
}

const boost::json::object& setting::object() const {
  if (!present() || !value_->is_object())
    refuse("must be an object");
  return value_->get_object();
}

std::vector<setting> setting::items() const {
  std::vector<setting> items;
  for (const auto& item : array())
    items.push_back({&item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::vector<setting> setting::steps(std::string_view list) const {
  if (!present())
    return {};
  if ((*this)["type"].text() != "Sequence")
    return {*this};
  std::vector<setting> steps;
  for (const auto& item : (*this)[list].items())
    for (auto& step : item.steps(list))
      steps.push_back(std::move(step));
  // Each is a pass over the text, and in a pre-tokenizer a level of the stack.
  if (steps.size() > 32)
    refuse("has more than 32 steps");
  return steps;
}

void setting::require_one_of(std::initializer_list<std::string_view> supported) const {
  if (present() && std::ranges::count(supported, boost::json::serialize(*value_)) == 0)
    refuse_as_unsupported();
}

void setting::refuse(std::string_view complaint) const {
  // An excerpt may end in the middle of a character.
  throw std::runtime_error(to_valid_utf8(
      fmt::format("tokenizer.json: {} {}", path_.empty() ? "the top level" : path_, complaint)));
}

void setting::refuse_as_unsupported() const {
  refuse(present() ? excerpt(*value_) + " is not supported" : "is missing");
}

std::string excerpt(const boost::json::value& value) {
  constexpr std::size_t longest = 80;
  const auto text = boost::json::serialize(value);
  return text.size() > longest ? text.substr(0, longest) + "..." : text;
}

} // namespace troupe::tokenizing
