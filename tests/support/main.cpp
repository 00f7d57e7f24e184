#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.hpp"

int main(int argc, char** argv) { // NOLINT(bugprone-exception-escape): a crash fails the test too.
  return Catch::Session().run(argc, argv);
}
