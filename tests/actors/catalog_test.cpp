#include "actors/catalog/catalog_policy.hpp"
#include "tests/actors/scripted.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr instant start{1h};

instance_record record_at(std::uint64_t node, const char* fingerprint = "scripted") {
  return {.id = {"m"}, .instance = {node, 1}, .fingerprint = fingerprint};
}

catalog_policy holder() {
  catalog_policy made({});
  made.set_node(
      {.services = {{"m", {service_kind::generator, "scripted", test::scripted_card(), true}}}});
  return made;
}

} // namespace

TEST_CASE("a card is asked of one node for as long as that has it, and then of another") {
  catalog_policy door({});
  const std::vector records{record_at(1), record_at(2)};
  door.review(records, start);
  const card_request first = door.take_decisions().requests.at(0);
  door.review(records, start + catalog_policy::request_period - 1ms);
  CHECK(door.take_decisions().requests.empty());
  const instant later = start + catalog_policy::request_period;
  door.review(records, later);
  CHECK(door.take_decisions().requests.at(0).to == first.to);

  door.review({record_at(3 - first.to)}, later);
  const card_request second = door.take_decisions().requests.at(0);
  CHECK(second.to == 3 - first.to);
  door.collect(holder().answer(second).value(), later);
  CHECK(door.take_decisions().changes.adopt.at(0).card->tokenizer_json.size() ==
        test::scripted_card()->tokenizer_json.size());
}

TEST_CASE("a card that is no longer wanted is cancelled") {
  catalog_policy door({});
  door.review({record_at(1)}, start);
  CHECK(!door.take_decisions().requests.at(0).cancels);
  door.review({}, start);
  CHECK(door.take_decisions().requests.at(0).cancels);
}

TEST_CASE("a card that cannot be read is not asked for again") {
  catalog_policy door({});
  door.review({record_at(1)}, start);
  door.collect({.from = 1, .fingerprint = "scripted", .bytes = "junk"}, start);
  door.take_decisions();
  door.review({record_at(1)}, start + 1h);
  const catalog_decisions decided = door.take_decisions();
  CHECK((decided.requests.empty() && decided.changes.empty()));
}

TEST_CASE("a service with no card is taken up at once, as the kind that its instance announces") {
  instance_record function = record_at(1, fingerprint_of(service_kind::byte_function));
  function.details = batcher_details{service_kind::byte_function};
  catalog_policy door({});
  door.review({function}, start);
  CHECK(door.take_decisions().changes.adopt.at(0).kind == service_kind::byte_function);
  catalog_policy owner = holder();
  owner.review({function}, start);
  CHECK(owner.take_decisions().changes.empty());
}
