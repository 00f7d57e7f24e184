#include "base/log.hpp"
#include "tests/support/catch.hpp"

#include <boost/json/parse.hpp>
#include <spdlog/formatter.h>

using namespace troupe;

namespace {

std::string line_for(std::string_view message, bool json) {
  spdlog::memory_buf_t line;
  make_log_formatter(json)->format({"", spdlog::level::warn, message}, line);
  return {line.data(), line.size()};
}

} // namespace

TEST_CASE("a message cannot forge a line of the text log, or drive a terminal") {
  CHECK(line_for("a\n2026 error b\x1b[2J\xc2\x9b\x9b é", false)
            .ends_with(" warning a\\x0a2026 error b\\x1b[2J\\x9b\uFFFD é\n"));
}

TEST_CASE("a line of the JSON log is one object, whatever its message holds") {
  const std::string line = line_for("\"},\n{\xff", true);
  CHECK(line.find('\n') == line.size() - 1);
  const boost::json::object entry = boost::json::parse(line).as_object();
  CHECK(entry.at("message") == "\"},\n{\uFFFD");
  CHECK(entry.at("level") == "warning");
  CHECK(!entry.contains("request_id"));
}
