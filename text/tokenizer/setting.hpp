#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace boost::json {
class array;
class object;
class value;
} // namespace boost::json

namespace troupe::tokenizing {

/// A value in tokenizer.json that knows its path, so that every refusal can name it. It does not
/// own the value. Each accessor throws std::runtime_error on a value of another type.
class setting {
public:
  explicit setting(const boost::json::value& root) : value_(&root) {}

  /// A member of this object; it may be absent.
  [[nodiscard]] setting operator[](std::string_view key) const;

  /// False for null too.
  [[nodiscard]] bool present() const;

  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] bool flag(bool when_absent) const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::vector<setting> items() const;
  [[nodiscard]] const boost::json::array& array() const;
  [[nodiscard]] const boost::json::object& object() const;

  /// The steps of this stage in order, with each "Sequence" opened up by its member `list`.
  [[nodiscard]] std::vector<setting> steps(std::string_view list) const;

  /// Throws unless the value is absent or, written as JSON, is one of `supported`.
  void require_one_of(std::initializer_list<std::string_view> supported) const;

  /// Throws "tokenizer.json: PATH `complaint`".
  [[noreturn]] void refuse(std::string_view complaint) const;
  [[noreturn]] void refuse_as_unsupported() const;

private:
  setting(const boost::json::value* value, std::string path);

  const boost::json::value* value_;
  std::string path_;
};

/// A value as JSON on one line, cut short if it is long.
std::string excerpt(const boost::json::value& value);

} // namespace troupe::tokenizing
