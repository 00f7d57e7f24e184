#include "base/files.hpp"
#include "base/percent_encoding.hpp"
#include "base/units.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace troupe;
using namespace std::chrono_literals;

TEST_CASE("sizes and times are read as people type them") {
  CHECK(parse_size("512MiB") == 512U << 20);
  CHECK(parse_size(" 1.5 gb ") == 1'500'000'000);
  CHECK(parse_size("2G") == 2ULL << 30);
  CHECK(parse_size("500Mi") == 500U << 20);
  CHECK(parse_duration("30 sec") == 30s);
  CHECK(parse_duration("300ms") == 300ms);
  CHECK(parse_duration("1.5 h") == 90min);
  CHECK(format_size(3U << 29) == "1.5 GiB");
}

TEST_CASE("a quantity that is ambiguous or absurd is refused") {
  for (const char* text : {"512", "2X", "1,5GiB", "-1MiB", "MiB", "", "nanMiB"})
    CHECK_THROWS_WITH(parse_size(text), mentions("GiB"));
  CHECK_THROWS_WITH(parse_duration("30"), mentions("ms"));
  CHECK_THROWS_WITH(parse_duration("1e30h"), mentions("too large"));
}

TEST_CASE("percent escapes are decoded once, and malformed ones are kept") {
  CHECK(percent_decoded("a%2Fb%c3%A9+%2541") == "a/bé+%41");
  CHECK(percent_decoded("100%%20%zz%-1%2") == "100% %zz%-1%2");
}

TEST_CASE("JSON is read as editors save it") {
  const test::scratch_folder folder;
  const auto file = folder.write("a.json", "\xEF\xBB\xBF{\r\n \"a\": 1, // one\r\n} // end");
  CHECK(read_json_file(file).at("a").as_int64() == 1);
}

TEST_CASE("a file that cannot be read is named, with the cause") {
  const test::scratch_folder folder;
  CHECK_THROWS_WITH(read_json_file(folder.write("a.json", "{\n\"a\": 1\n\"b\": 2}")),
                    mentions("a.json, line 3"));
  CHECK_THROWS_WITH(read_file(folder.path() / "absent"), mentions("absent: No such file"));
  CHECK_THROWS_WITH(read_file(folder.path()), mentions("Is a directory"));
}
