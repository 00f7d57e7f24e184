#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace troupe {

/// An input can never work as it was sent. Its sender reads the message, as a 400.
class invalid_input : public std::runtime_error {
public:
  explicit invalid_input(const std::string& message, std::string field = {})
      : std::runtime_error(message), field_(std::move(field)) {}

  /// The field of the request that is at fault, if one is.
  [[nodiscard]] const std::string& field() const { return field_; }

private:
  std::string field_;
};

/// A device failed, and nothing that runs on it can be trusted afterwards.
class device_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace troupe
