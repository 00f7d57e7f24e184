#include "base/progress_display.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

namespace troupe {

using namespace std::chrono_literals;

progress_display::progress_display(std::string task, std::uint64_t done,
                                   std::optional<std::uint64_t> total)
    : task_(std::move(task)), done_at_start_(done), total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0) {}

progress_display::~progress_display() {
  if (on_terminal_ && last_shown_ != started_)
    std::fputs("\r\033[K", stderr);
}

void progress_display::show(std::uint64_t done, instant now) {
  if (now - last_shown_ < (on_terminal_ ? 200ms : 5000ms))
    return;
  last_shown_ = now;
  const double rate = static_cast<double>(done - done_at_start_) / to_seconds(now - started_);
  const std::string share =
      total_ > 0U ? fmt::format(" of {} ({}%)", format_size(*total_), 100 * done / *total_) : "";
  const std::string line = fmt::format("{}: {}{}, {}/s", task_, format_size(done), share,
                                       format_size(static_cast<std::uint64_t>(rate)));
  if (on_terminal_)
    fmt::print(stderr, "\r{}\033[K", line);
  else
    spdlog::info("{}", line);
}

} // namespace troupe
