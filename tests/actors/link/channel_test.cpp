#include "actors/link/channel.hpp"
#include "tests/support/catch.hpp"

#include <random>

using namespace troupe;
using namespace std::chrono_literals;

namespace {

constexpr address sender{1, 1};
constexpr address receiver{2, 1};
constexpr std::uint32_t row_bytes = 16 << 10;
constexpr instant start{1h};

sequence_key key(lease_id lease) {
  return {sender, lease};
}

instance_traffic rows(lease_id lease, std::uint32_t count, std::uint32_t position = 0) {
  instance_traffic packet{sender, receiver};
  packet.rows.push_back({key(lease), position, std::vector<token_id>(count),
                         wire_floats{std::vector<float>(count)}, row_bytes - 4});
  return packet;
}

/// Two channels whose connections share one queue without end in each direction, as behind a router
/// with a large buffer.
struct line {
  line(double megabits, duration one_way) : bytes_per_s(megabits * 125e3), delay(one_way) {
    for (channel& end : ends)
      end.set_round_trip(2 * delay);
  }

  void flush() {
    for (const std::size_t side : {0, 1})
      for (outgoing_frame& sent : ends.at(side).take_output(now)) {
        const std::size_t size = sent.bytes.size() + sent.padding;
        carried += size;
        instant& free = free_at.at(side);
        longest_queue = std::max(longest_queue, free - now);
        free = std::max(free, now) + from_seconds(static_cast<double>(size) / bytes_per_s);
        instant& arrival = last_arrival[{side, sent.is_bulk}];
        arrival = std::max(arrival, free + delay + hold_up());
        under_way.emplace(arrival, std::pair(1 - side, std::move(sent.bytes)));
      }
  }

  void pass(duration time) {
    const instant end = now + time;
    for (flush(); !under_way.empty() && under_way.begin()->first <= end; flush()) {
      auto next = under_way.extract(under_way.begin());
      now = next.key();
      const auto& [side, bytes] = next.mapped();
      for (frame& message : ends.at(side).receive(decode_frame(bytes), now)) {
        if (const auto* traffic = std::get_if<instance_traffic>(&message))
          for (const stage_rows& each : traffic->rows) {
            std::uint32_t& so_far = received_rows[each.key.lease];
            REQUIRE(each.position == so_far);
            so_far += static_cast<std::uint32_t>(each.tokens.size());
            last_row = now;
          }
        if (side == 1)
          received.push_back(std::move(message));
      }
    }
    now = end;
    for (channel& each : ends)
      each.advance(now);
  }

  [[nodiscard]] double megabits_measured() const {
    return ends[0].window().meter().bytes_per_s().value_or(0) / 125e3;
  }

  double bytes_per_s;
  duration delay;
  /// How long a frame waits for a lost segment, and with it all later ones on its connection.
  std::function<duration()> hold_up = [] { return 0s; };
  std::array<channel, 2> ends;
  instant now = start;
  std::array<instant, 2> free_at{start, start};
  std::map<std::pair<std::size_t, bool>, instant> last_arrival;
  std::multimap<instant, std::pair<std::size_t, std::string>> under_way;
  std::vector<frame> received;
  std::map<lease_id, std::uint32_t> received_rows;
  instant last_row;
  duration longest_queue{};
  std::uint64_t carried = 0;
};

} // namespace

TEST_CASE("bulk data fills a link of any speed and delay, and keeps its queue short") {
  const double megabits = GENERATE(5, 30, 1000);
  const duration delay = GENERATE(duration(100us), duration(20ms));
  CAPTURE(megabits, to_seconds(delay));
  line link(megabits, delay);
  const auto count = static_cast<std::uint32_t>(10 * link.bytes_per_s / row_bytes);
  link.ends[0].send(rows(1, count));
  link.pass(12s);
  CHECK(link.received_rows[1] == count);
  CHECK(link.last_row - start < 11s);
  CHECK(link.longest_queue < 130ms);
  CHECK(link.megabits_measured() == Approx(megabits).epsilon(0.05));
  CHECK((link.ends[0].idle() && link.ends[0].queued_bytes() == 0));
}

TEST_CASE("a probe finds a link's bandwidth in a moment, whatever its delay") {
  const double megabits = GENERATE(1, 30, 1000, 100'000);
  const duration delay = GENERATE(duration(0s), duration(20ms));
  CAPTURE(megabits, to_seconds(delay));
  line link(megabits, delay);
  link.ends[0].probe();
  link.flush();
  CHECK(link.ends[0].queued_bytes() == 0);
  link.pass(600ms);
  CHECK(link.megabits_measured() == Approx(megabits).epsilon(0.05));
  CHECK((link.ends[0].idle() && link.received.empty()));
}

TEST_CASE("a link that has become slow is measured again by the data on it") {
  line link(10'000, 1ms);
  link.ends[0].send(rows(1, 10'000));
  link.pass(5s);
  link.bytes_per_s = 30 * 125e3;
  link.ends[0].send(rows(2, 2000));
  link.pass(500ms);
  CHECK(link.megabits_measured() == Approx(30).epsilon(0.05));
  CHECK(link.longest_queue < 130ms);
}

TEST_CASE("an echo that was held up does not let bulk data build a queue") {
  line link(100, 5ms);
  link.ends[0].set_round_trip(2s);
  link.ends[0].send(rows(1, 1000));
  link.pass(2s);
  CHECK(link.received_rows[1] == 1000);
  CHECK(link.longest_queue < 130ms);
}

TEST_CASE("one lost segment after a pause does not change a link's bandwidth") {
  line link(1000, 100us);
  link.ends[0].probe();
  link.pass(40s);
  int frames = 0;
  link.hold_up = [&frames] { return ++frames == 7 ? 200ms : 0ms; };
  link.ends[0].send(rows(1, 30));
  link.pass(1s);
  CHECK(link.last_row - start > 40s + 200ms);
  CHECK(link.megabits_measured() == Approx(1000).epsilon(0.05));
}

TEST_CASE("a link is measured while decodes cross it") {
  line link(30, 1ms);
  for (std::uint32_t position = 0; position < 40; ++position) {
    link.ends[0].send(rows(1, 1, position));
    if (position == 10)
      link.ends[0].probe();
    link.pass(20ms);
  }
  CHECK(link.received_rows[1] == 40);
  CHECK(link.megabits_measured() == Approx(30).epsilon(0.25));
}

TEST_CASE("a decode, and then a short prompt, pass a long prompt") {
  line link(30, 5ms);
  link.ends[0].send(rows(1, 2000));
  link.pass(1s);
  link.ends[0].send(rows(2, 1));
  link.ends[0].send(rows(3, 20));
  link.pass(70ms);
  CHECK(link.received_rows[2] == 1);
  link.pass(250ms);
  CHECK(link.received_rows[3] == 20);
}

TEST_CASE("many packets that are each small enough to be urgent do not fill a link's queue") {
  line link(30, 5ms);
  if (GENERATE(false, true))
    link.ends[0].probe();
  link.pass(1s);
  for (lease_id lease = 1; lease <= 500; ++lease) {
    link.ends[0].send(rows(lease, 2));
    link.pass(2ms);
  }
  link.pass(5s);
  CHECK(link.received.size() == 500);
  CHECK(link.longest_queue < 130ms);
}

TEST_CASE("the decodes of a step arrive together for as long as the link keeps up with them") {
  line link(30, 5ms);
  link.ends[0].probe();
  link.pass(1s);
  for (std::uint32_t position = 0; position < 100; ++position) {
    instance_traffic step = rows(1, 1, position);
    step.rows.push_back(rows(2, 1, position).rows.front());
    link.ends[0].send(std::move(step));
    link.pass(20ms);
  }
  CHECK(link.received.size() == 100);
}

TEST_CASE("a long prompt gets half of a link that short ones would fill") {
  line link(30, 5ms);
  link.ends[0].send(rows(1, 200));
  for (lease_id lease = 2; lease < 40; ++lease) {
    link.ends[0].send(rows(lease, 20));
    link.pass(50ms);
  }
  CHECK(link.received_rows[1] == 200);
}

TEST_CASE("the end of a sequence drops its queued rows, and follows those that have left") {
  line link(30, 5ms);
  link.ends[0].send(rows(1, 8000));
  link.pass(1s);
  const std::uint64_t carried = link.carried;
  link.ends[0].send(instance_traffic{sender, receiver, {key(1)}});
  link.pass(200ms);
  CHECK(link.carried - carried < 1000);
  CHECK(std::get<instance_traffic>(link.received.back()).ends == std::vector{key(1)});
  CHECK((link.ends[0].idle() && link.ends[0].queued_bytes() == 0));
}

TEST_CASE("nothing more is sent once its receiver cancels it, or either actor has ended") {
  line link(30, 5ms);
  step_report results{sender, receiver};
  results.batches.push_back({7, {item_result{std::string(20 << 20, 'x')}}});
  link.ends[0].send(std::move(results));
  link.pass(100ms);
  SECTION("cancelled") {
    link.ends[1].send(orders{.from = receiver, .to = sender, .cancels = {7}});
  }
  SECTION("the receiver ended") {
    link.ends[1].send(farewell{receiver});
  }
  SECTION("the sender ended") {
    link.ends[0].send(farewell{sender});
  }
  link.pass(200ms);
  CHECK(link.ends[0].idle());
  CHECK(std::ranges::none_of(
      link.received, [](const frame& each) { return std::holds_alternative<step_report>(each); }));
}

TEST_CASE("a card is sent once, however often it is asked for on the way, unless it is cancelled") {
  line link(30, 5ms);
  link.ends[0].send(card_reply{1, 2, "f", std::string(4 << 20, 'x')});
  const bool cancels = GENERATE(false, true);
  CHECK(link.ends[0].receive(card_request{2, 1, "f", cancels}, link.now).empty());
  link.pass(2s);
  CHECK(link.received.size() == (cancels ? 0 : 1));
  CHECK(link.ends[0].receive(card_request{2, 1, "f"}, link.now).size() == 1);
}

TEST_CASE("each sequence's rows stay in order, whichever connection is held up") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    line link(100, 1ms);
    link.hold_up = [&random] { return random() % 20 == 0 ? 40ms : 0ms; };
    std::map<lease_id, std::uint32_t> sent;
    for (int packet = 0; packet < 40; ++packet) {
      instance_traffic step{sender, receiver};
      for (lease_id lease = 1; lease < 5; ++lease)
        if (const std::uint32_t count = std::array{0, 0, 1, 1, 2, 20}.at(random() % 6); count > 0) {
          step.rows.push_back(rows(lease, count, sent[lease]).rows.front());
          sent[lease] += count;
        }
      link.ends[0].send(std::move(step));
      link.pass(random() % 60 * 1ms);
    }
    link.pass(1min);
    REQUIRE(link.received_rows == sent);
  }
}

TEST_CASE("a peer that breaks the rules of bulk data is refused") {
  channel end;
  CHECK_THROWS_WITH(end.receive(bulk_receipt{}, start), mentions("never sent"));
  CHECK_THROWS_WITH(end.receive(bulk_chunk{.parcel = 1, .offset = 5}, start),
                    mentions("out of order"));
}

TEST_CASE("chunks that never end or never come due cannot fill the memory") {
  channel end;
  const auto flood = [&end](std::uint64_t after, std::size_t bytes) {
    for (std::uint64_t parcel = 0; parcel < 100'000; ++parcel)
      end.receive(bulk_chunk{.parcel = parcel, .after = after, .bytes = std::string(bytes, 'x')},
                  start);
  };
  SECTION("never end") {
    CHECK_THROWS_WITH(flood(0, 0), mentions("messages at once"));
  }
  SECTION("never come due") {
    CHECK_THROWS_WITH(flood(1, 1000), mentions("beyond its window"));
  }
}

TEST_CASE("rows without tokens are passed on for their stage to refuse") {
  line link(1000, 0s);
  instance_traffic packet = rows(1, 100'000);
  packet.rows.front().tokens.clear();
  link.ends[0].send(std::move(packet));
  link.pass(1s);
  CHECK(link.received.size() == 1);
}
