#include "tests/actors/virtual_node.hpp"
#include "tests/support/catch.hpp"

#include <memory>

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

/// Each step takes 50 ms, and leaves one more piece of work to do ahead.
class untidy_engine final : public engine {
public:
  explicit untidy_engine(int& pieces) : inner_(limits(), mixing_script, 50ms), pieces_(pieces) {}

  [[nodiscard]] engine_limits limits() const override {
    engine_limits made = small_limits();
    made.discard_group = 1;
    return made;
  }

  step_result run(const step& work) override {
    ++pieces_;
    return inner_.run(work);
  }

  bool use_idle_time() override {
    pieces_ -= pieces_ > 0 ? 1 : 0;
    return pieces_ > 0;
  }

private:
  scripted_engine inner_;
  int& pieces_;
};

} // namespace

TEST_CASE("an engine works ahead after its warm-up and after a reply, but not between its steps") {
  int pieces = 0;
  virtual_world world;
  virtual_node node(world);
  node.deploy({[&pieces] { return std::make_unique<untidy_engine>(pieces); }});
  CHECK(pieces > 0);
  world.pass(1s);
  CHECK(pieces == 0);

  const auto reply = node.send("/v1/completions", ask(6));
  world.pass(301ms);
  CHECK(reply->ended);
  CHECK(pieces == 6);
  world.pass(20ms);
  CHECK(pieces == 0);
}
