#include "tests/fuzz/json_mutator.hpp"

#include "base/utf8.hpp"
#include "tests/fuzz/target.hpp"

#include <boost/json/parse.hpp>

#include <random>

namespace troupe::fuzz {
namespace {

namespace json = boost::json;

const json::array& edge_values() {
  static const json::array values =
      json::parse(
          R"([null, true, false, "", [], {}, 0, 1, 2, -1, 0.5, -0.0, 255, 256, 65536, 1e-300,
                      1e300, -1e300, 2147483647, 2147483648, -2147483648, 4294967295, 4294967296,
                      9223372036854775807, -9223372036854775808, 18446744073709551615])")
          .as_array();
  return values;
}

class chooser {
public:
  explicit chooser(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t end) { return random_() % end; }

  /// Walks down from the root, so that a long list does not take all the attention.
  json::value& value_in(json::value& root) {
    if (below(6) == 0)
      return root;
    if (auto* items = root.if_array(); items != nullptr && !items->empty())
      return value_in((*items)[below(items->size())]);
    if (auto* members = root.if_object(); members != nullptr && !members->empty())
      return value_in(member_of(*members)->value());
    return root;
  }

  json::object::iterator member_of(json::object& members) {
    return members.begin() + below(members.size());
  }

  std::string_view piece_of(std::string_view text) {
    return text.substr(below(text.size() + 1), 1 + below(200));
  }

private:
  std::mt19937 random_;
};

void change_array(json::array& items, chooser& choose) {
  auto* const place = items.begin() + choose.below(items.size());
  if (choose.below(2) == 0)
    items.erase(place);
  else
    items.insert(place, 1 + choose.below(3), json::value(items[choose.below(items.size())]));
}

void change_object(json::object& members, chooser& choose, const byte_mutator& mutate_text) {
  auto* const member = choose.member_of(members);
  const std::string key = member->key();
  const json::value content = member->value();
  const std::size_t way = choose.below(4);
  if (way < 2)
    members.erase(member);
  if (way > 0)
    members[mutate_text(way == 3 ? "" : key)] = content;
}

void change(json::value& root, chooser& choose, const byte_mutator& mutate_bytes) {
  const auto mutate_text = [&](std::string_view text) { return to_valid_utf8(mutate_bytes(text)); };
  json::value& place = choose.value_in(root);
  const std::size_t way = choose.below(10);
  if (way == 0)
    place = json::value(choose.value_in(root));
  else if (way > 2 && place.is_string())
    place = mutate_text(way == 3 ? "" : std::string_view(place.get_string()));
  else if (way > 4 && place.is_int64())
    place = static_cast<std::int64_t>(static_cast<std::uint64_t>(place.get_int64()) +
                                      choose.below(17) - 8);
  else if (way > 2 && place.is_bool())
    place = !place.get_bool();
  else if (way > 1 && place.is_array() && !place.get_array().empty())
    change_array(place.get_array(), choose);
  else if (way > 1 && place.is_object() && !place.get_object().empty())
    change_object(place.get_object(), choose, mutate_text);
  else
    place = edge_values()[choose.below(edge_values().size())];
}

} // namespace

std::string mutate(std::string_view input, unsigned seed, const byte_mutator& mutate_bytes) {
  chooser choose(seed);
  const auto [first, text] = split_input(input);
  auto root = try_parse(first);
  if (!root || choose.below(20) == 0)
    return mutate_bytes(input);
  if (!text.empty() && choose.below(2) == 0)
    return join_input(*root, mutate_bytes(text));
  change(*root, choose, mutate_bytes);
  return join_input(*root, text);
}

std::string graft(std::string_view input, std::string_view donor, unsigned seed) {
  chooser choose(seed);
  const auto splice = [&](std::string_view into, std::string_view from) {
    return std::string(into).insert(choose.below(into.size() + 1), choose.piece_of(from));
  };
  const input_parts ours = split_input(input);
  const input_parts theirs = split_input(donor);
  auto root = try_parse(ours.json);
  auto other = try_parse(theirs.json);
  if (!root || !other)
    return splice(input, donor);
  if (!theirs.text.empty() && choose.below(2) == 0)
    return join_input(*root, splice(ours.text, theirs.text));

  json::value& place = choose.value_in(*root);
  json::value& piece = choose.value_in(*other);
  if (place.is_object() && piece.is_object() && !piece.get_object().empty()) {
    const auto* member = choose.member_of(piece.get_object());
    place.get_object()[member->key()] = member->value();
  } else if (place.is_array() && !piece.is_array()) {
    place.get_array().push_back(piece);
  } else {
    place = piece;
  }
  return join_input(*root, ours.text);
}

} // namespace troupe::fuzz
