// The input is a record from etcd if it begins with '{', a model's card after a 'c', and otherwise
// a frame from another node. The records in a frame go on to the registry's table.

#include "actors/link/frames.hpp"
#include "actors/registry/record_table.hpp"
#include "runtime/etcd/etcd_record.hpp"
#include "tests/fuzz/target.hpp"
#include "text/model_card.hpp"

#include <algorithm>
#include <utility>

namespace troupe::fuzz {
namespace {

using namespace std::chrono_literals;

template <std::size_t... Index>
std::vector<std::string> empty_frames(std::index_sequence<Index...>) {
  return {encode_frame(frame(std::in_place_index<Index>))...};
}

std::vector<std::string> seeds() {
  auto inputs = empty_frames(std::make_index_sequence<std::variant_size_v<frame>>());
  const instance_record first{.id = {"model", {0, 1}},
                              .instance = {7, 1},
                              .node_name = "a",
                              .version = 2,
                              .details = generator_details{.span_limits = {3, 4}}};
  instance_record second = first;
  second.instance.node = 8;
  second.details = declared_value{"v"};
  instance_traffic traffic;
  traffic.starts.emplace_back();
  traffic.rows.push_back({.tokens = {1}, .activations = {{0.5F, 2}}});
  traffic.offers.emplace_back();
  inputs.push_back(encode_frame(record_news{{first, second, first}, 5000, {second}}));
  inputs.push_back(encode_frame(introductions{{"a:1", "b:2"}}));
  inputs.push_back(encode_frame(traffic));
  inputs.push_back("c" + encode_card({.named_tokens = {{"bos_token", "<s>"}}, .stop_tokens = {2}}));
  inputs.push_back(net::value_of(first, "host:7000"));
  return inputs;
}

bool is_printable(std::string_view text) {
  return is_utf8(text) && std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
}

bool check_etcd_record(std::string_view value) {
  std::string endpoint;
  try {
    endpoint = net::endpoint_in(value);
  } catch (const std::invalid_argument& problem) {
    expect(is_printable(problem.what()), "a refusal is one line of text");
    return false;
  }
  expect(is_printable(endpoint), "an endpoint is one line of text");
  expect(net::endpoint_in(net::value_of({}, endpoint)) == endpoint, "an endpoint can be passed on");
  return true;
}

void check_in_table(const record_news& news) {
  const instant now{1h};
  const duration lifetime = std::chrono::milliseconds(news.lifetime_ms);
  record_table table;
  for (const instance_record& record : news.declared) {
    expect(net::endpoint_in(net::value_of(record, "a:1")) == "a:1", "any record can go into etcd");
    try {
      if (table.declare(record, lifetime, now) == record_table::outcome::stale)
        continue;
    } catch (const std::invalid_argument&) {
      expect(record.id.service.empty() || record.id.coordinates.empty(), "a whole uid is taken");
      continue;
    }
    const auto found = table.look_up(record.id, 0s, now);
    expect(std::ranges::count(found, record.instance, &instance_record::instance) ==
               (lifetime > 0s ? 1 : 0),
           "a record is found once while it lives");
  }
  for (const instance_record& record : news.withdrawn)
    table.withdraw(record);
  const auto listed = table.list({}, now);
  for (const instance_record& record : news.declared) {
    const auto node_of = [](const instance_record& other) { return other.instance.node; };
    expect(std::cmp_equal(std::ranges::count(listed, node_of(record), node_of),
                          table.count_of(node_of(record))),
           "a node's count is that of its records");
  }
  expect(table.list({}, now + lifetime).empty(), "no record outlives its lifetime");
}

template <class Message>
std::optional<Message> decode_checked(std::string_view bytes, Message (*decode)(std::string_view),
                                      std::string (*encode)(Message)) {
  Message message;
  try {
    message = decode(bytes);
  } catch (const std::runtime_error& error) {
    expect(is_refusal(error), "a refusal has the documented type");
    return std::nullopt;
  }
  const std::string again = encode(message);
  expect(again.size() <= bytes.size(), "a message holds no more than its bytes did");
  expect(encode(decode(again)) == again, "a message is passed on unchanged");
  return message;
}

bool run(std::string_view input) {
  if (input.starts_with('{'))
    return check_etcd_record(input);
  if (input.starts_with('c'))
    return decode_checked(input.substr(1), decode_card, encode_card).has_value();
  const auto message = decode_checked(input, decode_frame, encode_frame);
  if (message && std::holds_alternative<record_news>(*message))
    check_in_table(std::get<record_news>(*message));
  return message.has_value();
}

} // namespace

const target records_target{seeds, run};

} // namespace troupe::fuzz
