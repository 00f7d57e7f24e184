#pragma once

#include <boost/json/value.hpp>

#include <cmath>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// One JSON object of a request or a file, read by key. Null counts as absent. A field of the wrong
/// type or range is refused by its path: in a request with `invalid_input`, and in a file with
/// std::runtime_error, which also names the file and quotes the value.
class json_fields {
public:
  /// Reads a request's `object`, which must outlive it. `path` is what errors call the object, as
  /// in "messages[2]"; it is empty for the body itself.
  json_fields(const boost::json::value& object, std::string path);
  /// Takes a file's `content`, and keeps it for as long as any object within is being read.
  static json_fields of_file(std::string name, boost::json::value content = boost::json::object());
  static json_fields read(const std::filesystem::path& file);

  [[nodiscard]] const boost::json::object& values() const { return *object_; }
  [[nodiscard]] const boost::json::value* find(std::string_view key) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
  [[nodiscard]] bool flag(std::string_view key, bool fallback) const {
    return flag(key).value_or(fallback);
  }
  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const;
  [[nodiscard]] std::string text(std::string_view key, std::string_view fallback) const {
    return std::string(text(key).value_or(fallback));
  }
  [[nodiscard]] std::string_view required_text(std::string_view key) const;
  [[nodiscard]] std::optional<float> number(std::string_view key, double low, double high) const;
  [[nodiscard]] std::optional<std::int64_t> whole(std::string_view key, std::int64_t low,
                                                  std::int64_t high) const;
  /// Reads a number at full precision. With no `fallback`, the key is required.
  [[nodiscard]] double real(std::string_view key, std::optional<double> fallback = {},
                            double low = -HUGE_VAL, double high = HUGE_VAL) const;
  /// Reads a whole number from 1 to 2^30. With no `fallback`, the key is required.
  [[nodiscard]] std::uint32_t count(std::string_view key,
                                    std::optional<std::uint32_t> fallback = {}) const;

  // A list or an object that is absent reads as an empty one.
  [[nodiscard]] const boost::json::array& list(std::string_view key,
                                               std::size_t most = SIZE_MAX) const;
  [[nodiscard]] std::vector<json_fields> objects(std::string_view key,
                                                 std::size_t most = SIZE_MAX) const;
  [[nodiscard]] json_fields object(std::string_view key) const;
  /// Reads `object`, which must outlive the result, as if it had been found under `key`.
  [[nodiscard]] json_fields nested(std::string_view key, const boost::json::value& object) const;

  void require(std::string_view key) const;
  /// Refuses the field unless it is absent or, written as JSON, is one of `supported`.
  void require_one_of(std::string_view key,
                      std::initializer_list<std::string_view> supported) const;

  [[nodiscard]] std::string path_of(std::string_view key) const;
  /// Names an object of a file, as in "config.json: rope_scaling".
  [[nodiscard]] std::string origin() const;
  /// Throws "'PATH' `problem`." for a request. For a file it throws "FILE: PATH (VALUE) `problem`",
  /// or "FILE: PATH is missing".
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;
  /// Throws "ORIGIN `problem`", for an object of a file.
  [[noreturn]] void refuse_object(std::string_view problem) const;

private:
  struct document;

  const boost::json::object* object_;
  std::string path_;
  /// The file that holds the object; null for a request.
  std::shared_ptr<const document> file_;
};

/// Returns the member `key` of `value`, or a JSON null if it is no object or has no such member.
const boost::json::value& member_of(const boost::json::value& value, std::string_view key);

/// Writes a value as JSON on one line, cut short if it is long.
std::string json_excerpt(const boost::json::value& value);

} // namespace troupe
