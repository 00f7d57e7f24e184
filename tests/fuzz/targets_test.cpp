#include "tests/fuzz/json_mutator.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/catch.hpp"

#include <random>

namespace troupe::fuzz {
namespace {

TEST_CASE("every fuzz target accepts its seeds, and holds for some mutations of them") {
  const auto [name, subject] = GENERATE(table<std::string, const target*>({
      {"chat_template", &chat_template_target},
      {"records", &records_target},
      {"requests", &requests_target},
      {"safetensors", &safetensors_target},
      {"schema", &schema_target},
      {"tokenizer", &tokenizer_target},
      {"trace", &trace_target},
  }));
  const std::vector<std::string> seeds = subject->seeds();
  REQUIRE(!seeds.empty());
  for (const std::string& seed : seeds) {
    CAPTURE(name, seed);
    CHECK(subject->run(seed));
  }

  std::mt19937 random(1);
  const auto draw = [&] { return static_cast<unsigned>(random()); };
  const byte_mutator change_a_byte = [&](std::string_view bytes) {
    const std::size_t place = draw() % (bytes.size() + 1);
    return std::string(bytes).replace(place, 1, 1, static_cast<char>(draw()));
  };
  for (int round = 0; round < 200; ++round) {
    std::string input = seeds[draw() % seeds.size()];
    const std::string& donor = seeds[draw() % seeds.size()];
    input = round % 4 == 0 ? graft(input, donor, draw()) : mutate(input, draw(), change_a_byte);
    CAPTURE(name, input);
    CHECK_NOTHROW(subject->run(input));
  }
}

} // namespace
} // namespace troupe::fuzz
