#include "net/event_stream.hpp"
#include "tests/support/catch.hpp"

using namespace troupe::net;

TEST_CASE("the lines of events end with LF, CRLF or CR, wherever the bytes are cut") {
  constexpr std::string_view stream = "a\nb\r\n\r\nc\r\rd\n\r\n\nrest";
  for (std::size_t first = 0; first <= stream.size(); ++first)
    for (std::size_t second = first; second <= stream.size(); ++second) {
      event_line_reader reader;
      std::string lines;
      for (std::string_view bytes :
           {stream.substr(0, first), stream.substr(first, second - first), stream.substr(second)})
        while (const auto line = reader.take(bytes))
          lines.append(*line) += '|';
      REQUIRE(lines == "a|b||c||d|||");
      REQUIRE(reader.unfinished() == "rest");
    }
}

TEST_CASE("a line that has ended leaves nothing unfinished") {
  event_line_reader reader;
  std::string_view bytes = "a\r";
  CHECK(reader.take(bytes) == "a");
  CHECK(reader.unfinished().empty());
}

TEST_CASE("the data of an event loses one space at its start") {
  CHECK(event_data("data:x") == "x");
  CHECK(event_data("data:  x") == " x");
  CHECK(event_data("data:") == "");
  CHECK_FALSE(event_data(": data: x"));
}
