#pragma once

#include <boost/json/value.hpp>

#include <optional>
#include <string>

namespace troupe {

/// One object of a request's JSON, which must outlive it. Null counts as absent; a field of the
/// wrong type or range throws `invalid_input`, which names it.
class request_fields {
public:
  /// `path` is what errors call the object, as in "messages[2]"; empty for the body itself.
  request_fields(const boost::json::value& object, std::string path);

  [[nodiscard]] const boost::json::value* find(std::string_view key) const;
  [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
  [[nodiscard]] std::optional<std::string_view> text(std::string_view key) const;
  [[nodiscard]] std::string_view required_text(std::string_view key) const;
  [[nodiscard]] std::optional<float> number(std::string_view key, double low, double high) const;
  [[nodiscard]] std::optional<std::int64_t> whole(std::string_view key, std::int64_t low,
                                                  std::int64_t high) const;
  /// Empty if absent.
  [[nodiscard]] const boost::json::array& list(std::string_view key, std::size_t most) const;
  [[nodiscard]] request_fields object(std::string_view key) const;
  [[nodiscard]] const boost::json::object& values() const { return *object_; }

  [[nodiscard]] std::string path_of(std::string_view key) const;
  /// Throws "'PATH' `problem`."
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

private:
  const boost::json::object* object_;
  std::string path_;
};

inline constexpr unsigned max_json_depth = 64;

/// Throws `invalid_input` with the place and the cause.
boost::json::value parse_body(std::string_view body);

} // namespace troupe
