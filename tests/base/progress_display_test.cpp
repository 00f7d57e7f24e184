#include "base/progress_display.hpp"
#include "tests/support/catch.hpp"

#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

using namespace troupe;
using namespace std::chrono_literals;

TEST_CASE("progress is logged now and then, and not at all for a quick task") {
  // With no standard error, it is no terminal, wherever the test runs.
  const int standard_error = dup(STDERR_FILENO);
  close(STDERR_FILENO);
  const auto before = spdlog::default_logger();
  const auto log = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(10);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("captured", log));

  const instant start = std::chrono::steady_clock::now();
  progress_display display("loading", 0, 4000);
  display.show(10, start + 1s);
  display.show(1000, start + 100s);
  display.show(1010, start + 101s);
  display.show(3000, start + 200s);

  spdlog::set_default_logger(before);
  dup2(standard_error, STDERR_FILENO);
  close(standard_error);
  const std::vector<std::string> lines = log->last_formatted();
  REQUIRE(lines.size() == 2);
  CHECK_THAT(lines[0], mentions("loading: " + format_size(1000)) && mentions("(25%)"));
  CHECK_THAT(lines[1], mentions("(75%)"));
}
