#include "actors/instance/row_window.hpp"
#include "tests/actors/team.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::test;

TEST_CASE("a stage holds a long prompt back while its rows wait, and lets a short one pass") {
  constexpr std::uint32_t row_bytes = 128 << 10;
  constexpr std::size_t window = row_window::shared_bytes / row_bytes;
  team rig;
  route stages;
  for (const layer_range layers : {layer_range{0, 1}, layer_range{1, 3}, layer_range{3, 4}}) {
    engine_limits limits = small_limits(1000);
    limits.layers = layers;
    limits.row_padding = row_bytes - 4;
    stages.push_back({rig.add_engine(limits), layers});
  }
  rig.choose = [&stages](auto&) { return lease_grant{0, stages}; };
  // The last stage's receipts are late, as behind a slow link.
  rig.holds = [&stages](address from, const packet& next) {
    const auto* traffic = std::get_if<instance_traffic>(&next);
    return from == stages[2].instance && traffic != nullptr && !traffic->taken.empty();
  };
  const std::string long_prompt(2000, 'p');
  const auto long_reply = rig.ask(long_prompt, 5);
  rig.run();
  CHECK(rig.members.at(stages[1].instance).computed <= window);
  CHECK(rig.members.at(stages[0].instance).computed <= 2 * window);

  const auto short_reply = rig.ask("abc", 50);
  rig.run();
  CHECK(short_reply->text == expected_text("abc", 50));
  CHECK(long_reply->text.empty());

  rig.holds = [](address, const packet&) { return false; };
  rig.run();
  CHECK(long_reply->text == expected_text(long_prompt, 5));
  CHECK(rig.is_clean());
}
