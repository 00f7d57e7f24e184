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

TEST_CASE("a card comes a chunk at a time, and starts over from the next node if one goes silent") {
  catalog_policy source = holder();
  catalog_policy door({});
  const std::vector records{record_at(1), record_at(2)};
  door.review(records, start);
  const card_request first = door.take_decisions().requests.at(0);
  door.collect(source.answer(first).value(), start);
  const card_request unanswered = door.take_decisions().requests.at(0);
  CHECK((unanswered.to == first.to && unanswered.offset > 0));

  door.review(records, start + catalog_policy::chunk_timeout - 1ms);
  CHECK(door.take_decisions().requests.empty());
  const instant later = start + catalog_policy::chunk_timeout;
  door.review(records, later);
  door.collect(source.answer(unanswered).value(), later);
  catalog_decisions decided = door.take_decisions();
  REQUIRE(decided.requests.size() == 1);
  CHECK((decided.requests[0].to != first.to && decided.requests[0].offset == 0));
  for (; !decided.requests.empty(); decided = door.take_decisions())
    door.collect(source.answer(decided.requests[0]).value(), later);
  CHECK(decided.services.at(0).card->tokenizer_json.size() ==
        test::scripted_card()->tokenizer_json.size());
}

TEST_CASE("a card that cannot be read is not asked for again") {
  catalog_policy door({});
  door.review({record_at(1)}, start);
  door.take_decisions();
  door.collect({.from = 1, .fingerprint = "scripted", .bytes = "junk", .last = true}, start);
  door.review({record_at(1)}, start + 1h);
  const catalog_decisions decided = door.take_decisions();
  CHECK((decided.requests.empty() && decided.services.empty()));
}

TEST_CASE("a service with no card is taken up at once, as the kind that its instance announces") {
  instance_record function = record_at(1, fingerprint_of(service_kind::byte_function));
  function.details = batcher_details{service_kind::byte_function};
  catalog_policy door({});
  door.review({function}, start);
  CHECK(door.take_decisions().services.at(0).kind == service_kind::byte_function);
  catalog_policy owner = holder();
  owner.review({function}, start);
  CHECK(owner.take_decisions().services.empty());
}
