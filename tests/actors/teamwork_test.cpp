// Schedulers that share sequences: as the stages of a route, and as the ends of a KV transfer.

#include "tests/actors/team.hpp"
#include "tests/support/catch.hpp"

using namespace troupe;
using namespace troupe::test;
using namespace std::chrono_literals;

namespace {

struct three_stages : team {
  explicit three_stages(unsigned seed = 1, std::uint32_t pages = 256)
      : team(seed), first(add({0, 1}, pages)), middle(add({1, 3}, pages)),
        last(add({3, 4}, pages)) {
    choose = [this](auto&) -> lease_grant {
      return {0, {{first, {0, 1}}, {middle, {1, 3}}, {last, {3, 4}}}};
    };
  }

  address first, middle, last;
};

struct two_phases : team {
  explicit two_phases(unsigned seed = 1, std::uint32_t pages = 64, scheduler_kind kind = {})
      : team(seed), prefill(add({0, 4}, pages, kind)), decode(add({0, 4}, pages, kind)) {
    choose = [this](const lease_request& request) -> lease_grant {
      if (request.keeps_together)
        return {0, {{decode, {0, 4}}}};
      return {0, {{prefill, {0, 4}}}, decode};
    };
  }

  void hold_chunks() {
    holds = [](address, const packet& next) {
      const auto* traffic = std::get_if<instance_traffic>(&next);
      return traffic != nullptr && !traffic->chunks.empty();
    };
  }

  void hold_nothing() {
    holds = [](address, const packet&) { return false; };
  }

  address prefill, decode;
};

std::string prompt_of(std::size_t size, char letter = 'p') {
  return std::string(size, letter);
}

} // namespace

TEST_CASE("three stages write the reply of one instance, and each computes each token once") {
  three_stages rig;
  const auto reply = rig.ask(prompt_of(50), 30);
  rig.run();
  CHECK(reply->text == expected_text(prompt_of(50), 30));
  for (const auto& [at, each] : rig.members)
    CHECK(each.computed == 79);
  CHECK(rig.is_clean());
}

TEST_CASE("a route's cache hit is the shortest of its stages' hits") {
  three_stages rig;
  rig.ask(prompt_of(41), 1);
  rig.run();
  const auto again = rig.ask(prompt_of(41), 5);
  rig.run();
  CHECK(again->usage->cached == 40);

  const address spare = rig.add({0, 3});
  rig.middle = spare; // Entered part-way, and it has seen only the start of the prompt.
  rig.ask(prompt_of(13), 1);
  rig.run();
  const auto moved = rig.ask(prompt_of(41), 5);
  rig.run();
  CHECK((moved->usage->cached == 12 && moved->text == expected_text(prompt_of(41), 5)));
}

TEST_CASE("a stage takes its share of the decodes in a step, so that the stages overlap") {
  three_stages rig;
  for (char letter = 'a'; letter < 'g'; ++letter)
    rig.ask(prompt_of(2, letter), 100);
  rig.run(200);
  for (auto& [at, each] : rig.members)
    each.most_entries = 0;
  rig.run(500);
  for (const auto& [at, each] : rig.members)
    CHECK(each.most_entries == 2);
}

TEST_CASE("a slow reader's sequence frees every stage, and goes on when it catches up") {
  three_stages rig;
  const auto reply = rig.ask("ab", 400);
  reply->keeps_up = false;
  rig.run();
  CHECK(reply->text.size() == generation_policy::credit_window);
  for (const auto& [at, each] : rig.members)
    CHECK(each.policy->load().kv_used_tokens == 0);
  reply->keeps_up = true;
  rig.door.resume(rig.last_id, rig.now);
  rig.post_decisions();
  rig.run();
  CHECK((reply->text == expected_text("ab", 400) && reply->usage->cached == 0 && rig.is_clean()));
  for (const auto& [at, each] : rig.members)
    CHECK(each.policy->load().served == 1);
}

TEST_CASE("when only two stages lose touch, one of them is blamed and the reply is replayed") {
  three_stages rig;
  const auto reply = rig.ask("ab", 60);
  rig.run(100);
  rig.cut(rig.middle, rig.last);
  rig.run();
  CHECK((reply->text == expected_text("ab", 60) && rig.is_clean()));
  CHECK(rig.ends.at(0).outcome == lease_outcome::failure);
  CHECK((rig.ends.at(0).culprit == rig.middle || rig.ends.at(0).culprit == rig.last));
}

TEST_CASE("a first stage that only the last cannot reach is told to let go") {
  three_stages rig;
  rig.holds = [&rig](address from, const packet& next) {
    return from == rig.last && std::holds_alternative<instance_traffic>(next);
  };
  const auto reply = rig.ask("ab", 5);
  rig.run();
  rig.wires.erase({rig.last, rig.first});
  rig.members.at(rig.last).policy->drop(rig.first);
  rig.post_mail(rig.last);
  rig.holds = [](address, const packet&) { return false; };
  rig.run();
  CHECK((reply->text == expected_text("ab", 5) && rig.is_clean()));
}

TEST_CASE("a dispatcher writes to every instance of a grant, so that a lost one bounces") {
  three_stages stages;
  stages.ask("ab", 5);
  CHECK(stages.wires[{front_door, stages.middle}].size() == 1);
  CHECK(stages.wires[{front_door, stages.last}].size() == 1);
  two_phases phases;
  phases.ask("ab", 5);
  CHECK(phases.wires[{front_door, phases.decode}].size() == 1);
}

TEST_CASE("crossing routes on small pools never deadlock, whatever the timing and cancellations") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    team rig(seed);
    const address a = rig.add({0, 2}, 16), b = rig.add({0, 3}, 20), c = rig.add({1, 4}, 16),
                  d = rig.add({3, 4}, 24), whole = rig.add({0, 4}, 16);
    const std::vector<route> routes{{{a, {0, 2}}, {c, {2, 4}}},
                                    {{a, {0, 1}}, {b, {1, 3}}, {d, {3, 4}}},
                                    {{b, {0, 3}}, {whole, {3, 4}}},
                                    {{whole, {0, 1}}, {c, {1, 3}}, {d, {3, 4}}},
                                    {{whole, {0, 4}}}};
    rig.choose = [&](auto&) { return lease_grant{0, routes[rig.random() % routes.size()]}; };
    std::map<request_id, std::pair<std::shared_ptr<recorded_reply>, std::string>> asked;
    for (int request = 0; request < 16; ++request) {
      const std::string prompt = prompt_of(1 + rig.random() % 36, "pq"[rig.random() % 2]);
      const auto tokens = static_cast<std::uint32_t>(1 + rig.random() % 24);
      auto reply = rig.ask(prompt, tokens);
      asked[rig.last_id] = {reply, expected_text(prompt, tokens)};
      rig.run(rig.random() % 20);
      if (const request_id id = 1 + rig.random() % 64; asked.erase(id) > 0) {
        rig.door.cancel(id);
        rig.post_decisions();
      }
    }
    rig.run();
    CAPTURE(seed);
    REQUIRE(std::ranges::all_of(
        asked, [](const auto& each) { return each.second.first->text == each.second.second; }));
    REQUIRE(rig.is_clean());
  }
}

TEST_CASE("the first token comes before the transfer ends, and the decoder computes no prompt") {
  two_phases rig(1, 64, GENERATE(scheduler_kind::chunked, scheduler_kind::splitwise));
  rig.hold_chunks();
  const auto reply = rig.ask(prompt_of(50), 30);
  rig.run();
  CHECK(reply->text.size() == 1);
  rig.hold_nothing();
  rig.run();
  CHECK((reply->text == expected_text(prompt_of(50), 30) && rig.is_clean()));
  CHECK(rig.members.at(rig.prefill).computed == 50);
  CHECK(rig.members.at(rig.decode).computed == 29);
}

TEST_CASE("pages that the decoder has cached do not move again") {
  two_phases rig;
  const std::size_t length = GENERATE(48, 50);
  for (int turn = 0; turn < 2; ++turn) {
    const auto reply = rig.ask(prompt_of(length), 3);
    rig.run();
    CHECK(reply->text == expected_text(prompt_of(length), 3));
  }
  const instance_load load = rig.members.at(rig.decode).policy->load();
  const std::uint64_t page_bytes = rig.members.at(rig.decode).model->limits().page_bytes;
  CHECK((load.transfers == 2 && load.transfer_bytes == (length == 48 ? 12 : 14) * page_bytes));
}

TEST_CASE("the decoder's tokens may overtake the first one") {
  two_phases rig;
  rig.holds = [&rig](address from, const packet& next) {
    return from == rig.prefill && std::holds_alternative<step_report>(next);
  };
  const auto reply = rig.ask("abc", 20);
  rig.run();
  CHECK(reply->text.empty());
  rig.hold_nothing();
  rig.run();
  CHECK((reply->text == expected_text("abc", 20) && rig.is_clean()));
}

TEST_CASE("a sender that loses the front door before its last receipt does not end the reply") {
  two_phases rig;
  rig.holds = [](address, const packet& next) {
    const auto* traffic = std::get_if<instance_traffic>(&next);
    return traffic != nullptr && !traffic->receipts.empty() && traffic->receipts.back().complete;
  };
  const auto reply = rig.ask("abc", 200);
  while (reply->text.size() < 3 && rig.advance()) {
  }
  rig.door.lose_instances(rig.prefill, false, rig.now);
  rig.members.at(rig.prefill).policy->drop({front_door.node});
  rig.post_mail(rig.prefill);
  rig.hold_nothing();
  rig.run();
  CHECK((reply->text == expected_text("abc", 200) && rig.is_clean()));
}

TEST_CASE("transfers that are cancelled or cut halfway leak no page") {
  two_phases rig;
  for (int round = 0; round < 200; ++round) {
    const std::string prompt =
        prompt_of(30, static_cast<char>('a' + round % 26)) + std::to_string(round);
    const auto reply = rig.ask(prompt, 4);
    while (rig.members.at(rig.decode).policy->idle() && rig.advance()) {
    }
    rig.run(rig.random() % 6);
    if (round % 2 == 0)
      rig.door.cancel(rig.last_id);
    else
      rig.cut(rig.prefill, rig.decode);
    rig.post_decisions();
    rig.run();
    REQUIRE((rig.is_clean() && (round % 2 == 0 || reply->text == expected_text(prompt, 4))));
  }
  const auto whole_pool = rig.ask(prompt_of(250), 6);
  rig.run();
  CHECK(whole_pool->text == expected_text(prompt_of(250), 6));
}

TEST_CASE("a chunk that comes after its request was cancelled touches nobody's pages") {
  two_phases rig(1, 16);
  rig.hold_chunks();
  rig.ask(prompt_of(56, 'a'), 4);
  rig.run();
  rig.door.cancel(rig.last_id);
  rig.choose = [&rig](auto&) { return lease_grant{0, {{rig.decode, {0, 4}}}}; };
  const auto reply = rig.ask(prompt_of(40, 'b'), 20);
  while (reply->text.size() < 2 && rig.advance()) {
  }
  auto& held = rig.wires[{rig.prefill, rig.decode}];
  REQUIRE(!std::get<instance_traffic>(held.at(0)).chunks.empty());
  rig.deliver(rig.decode, held.front());
  rig.hold_nothing();
  rig.run();
  CHECK((reply->text == expected_text(prompt_of(40, 'b'), 20) && rig.is_clean()));
}

TEST_CASE("a transfer that stands still expires, bans nobody, and is replayed") {
  two_phases rig;
  rig.pass(0s);
  rig.hold_chunks();
  const auto reply = rig.ask(prompt_of(50), 10);
  rig.run();
  rig.pass(transfer_timeout - 1ms);
  CHECK(reply->text.size() == 1);
  rig.pass(1ms);
  CHECK((reply->text == expected_text(prompt_of(50), 10) && rig.is_clean()));
  CHECK(rig.ends.at(0).outcome == lease_outcome::cancelled);
}

TEST_CASE("instances that hand prompts to each other on small pools finish every reply") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    two_phases rig(seed, 20, static_cast<scheduler_kind>(seed % 4));
    rig.pass(0s);
    rig.choose = [&rig](const lease_request& request) {
      const bool swapped = rig.random() % 3 == 0;
      const address other = swapped ? rig.prefill : rig.decode;
      return lease_grant{0,
                         {{swapped ? rig.decode : rig.prefill, {0, 4}}},
                         request.keeps_together ? address{} : other};
    };
    std::vector<std::pair<std::shared_ptr<recorded_reply>, std::string>> asked;
    for (int request = 0; request < 12; ++request) {
      const std::string prompt = prompt_of(1 + rig.random() % 40, "pq"[rig.random() % 2]);
      const auto tokens = static_cast<std::uint32_t>(1 + rig.random() % 30);
      asked.emplace_back(rig.ask(prompt, tokens), expected_text(prompt, tokens));
      rig.run(rig.random() % 10);
    }
    for (int round = 0; round < 12 && !rig.door.idle(); ++round)
      rig.pass(offer_timeout);
    CAPTURE(seed);
    REQUIRE(std::ranges::all_of(asked, [](auto& each) { return each.first->text == each.second; }));
    REQUIRE(rig.is_clean());
  }
}

TEST_CASE("no more than a window of a large transfer is on its way at once") {
  kv_sender sender({.page_bytes = 3 << 20});
  const address peer{2, 1};
  const sequence_key key{front_door, 1};
  sender.begin({key, peer, {5, 6}, 32}, {});
  sender.acknowledge(peer, {key, 0}, {});
  REQUIRE(sender.plan_reads(8 << 20).at(0).pages == std::vector<std::uint32_t>{5, 6});
  sender.finish_reads({std::string(6 << 20, 'x')});
  for (std::uint64_t received = 0; received < 6 << 20; received += kv_sender::window) {
    std::map<address, instance_traffic> mail;
    sender.acknowledge(peer, {key, received}, {});
    sender.send(mail, {});
    sender.send(mail, {});
    CHECK(mail[peer].chunks.at(0).offset == received);
    CHECK(pieces_of(mail[peer]).size() == kv_sender::window / bulk_piece_bytes);
  }
}

TEST_CASE("many rows, and many results, cross the wire in frames of a bounded size") {
  std::vector<float> activations(1000UL * 1024);
  activations.back() = 7;
  const auto pieces =
      pieces_of(instance_traffic{.rows = {{{}, 7, std::vector<token_id>(1000), {activations}}}});
  std::vector<float> joined;
  for (const instance_traffic& piece : pieces)
    for (const stage_rows& rows : piece.rows) {
      const std::span<const float> values = rows.activations.values;
      REQUIRE(
          (rows.position == 7 + joined.size() / 1024 && values.size_bytes() <= bulk_piece_bytes));
      joined.insert(joined.end(), values.begin(), values.end());
    }
  CHECK((joined == activations));

  const item_result large{std::string(bulk_piece_bytes, 'r')};
  const auto reports =
      pieces_of(step_report{.batches = {{3, {large, large}}, {4, {}, "gone", requeue::failed}}});
  REQUIRE(reports.size() == 2);
  CHECK((reports[1].batches.at(0).lease == 3 && reports[1].batches.at(1).failure == "gone"));
}
