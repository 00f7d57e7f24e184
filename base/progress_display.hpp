#pragma once

#include "base/units.hpp"

#include <optional>

namespace troupe {

/// Shows how many bytes a long task has done: on one line of a terminal, or else now and then in
/// the log. A quick task shows nothing.
class progress_display {
public:
  /// `done` is what an earlier attempt left, which does not count towards the rate.
  progress_display(std::string task, std::uint64_t done, std::optional<std::uint64_t> total);
  progress_display(const progress_display&) = delete;
  progress_display& operator=(const progress_display&) = delete;
  ~progress_display();

  void show(std::uint64_t done, instant now = std::chrono::steady_clock::now());

private:
  std::string task_;
  std::uint64_t done_at_start_;
  std::optional<std::uint64_t> total_;
  bool on_terminal_;
  instant started_ = std::chrono::steady_clock::now();
  instant last_shown_ = started_;
};

} // namespace troupe
